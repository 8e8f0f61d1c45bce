import json
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask

from panoptic_comp.completion import adaptation, training
from panoptic_comp.completion.crops import ROLE, SEGMENT, SUBJECT, Crops, class_codes
from panoptic_comp.completion.examples import add_examples
from panoptic_comp.completion.network import FILE_NAME, load_network
from panoptic_comp.completion.occlusions import Occlusions
from panoptic_comp.completion.roughness import Roughness
from panoptic_comp.completion.shapes import study
from panoptic_comp.completion.training import Examples, mixed_batches, train_network
from panoptic_comp.data.labels import Source
from tests.completion.test_completer import CLASSES, QUINCE, TABLE, X, Y, disc, iou, scene

CODES = class_codes(CLASSES, ["quince", "dining table"])


@pytest.fixture
def ticks(monkeypatch):
    """A clock that gains a second whenever it is read, so that a busy machine trains as much."""
    clock = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr(training, "time", clock)
    monkeypatch.setattr(adaptation, "time", clock)


def studied(*layers):
    panoptic = scene(*layers)
    return study(panoptic, Crops(panoptic, CLASSES, CODES), {})


def rle(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def amodal_dataset(folder, images):
    """COCOA's form. `images` lists each image's (whole mask, visible mask) pairs."""
    annotations = [
        {"image_id": number, "segmentation": rle(whole), "visible_mask": rle(visible)}
        for number, things in enumerate(images)
        for whole, visible in things
    ]
    content = {
        "images": [
            {"id": n, "file_name": f"{n:03}.jpg", "height": 200, "width": 300}
            for n in range(len(images))
        ],
        "annotations": [{"id": n, "category_id": 1, **a} for n, a in enumerate(annotations, 1)],
        "categories": [{"id": 1, "name": "quince"}],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return Source(folder / "labels.json").read()


def test_a_bitten_thing_is_no_whole_shape_but_one_with_something_on_it_is():
    shapes, layouts = studied((1, QUINCE, disc(100, 100)), (2, TABLE, disc(150, 100)))
    assert [shape.code for shape in shapes] == [2]
    assert layouts[0].in_front[0] > 1 > -1 > layouts[1].in_front[0]

    table = (abs(X - 150) < 80) & (abs(Y - 100) < 40)
    shapes, _ = studied((1, TABLE, table), (2, QUINCE, disc(150, 100, 20)))
    assert shapes[0].bitmap[2:-2, 2:-2].min() == 255
    assert shapes[0].aspect == pytest.approx(159 / 79)


def test_made_up_samples_hide_parts_of_the_shape_behind_what_is_in_front():
    occlusions = Occlusions(
        *studied((1, QUINCE, disc(100, 100)), (2, QUINCE, disc(220, 100))), "cpu"
    )
    occlusions.rough_share = 0
    samples, _ = occlusions.draw(64)
    visible = samples.planes[:, ROLE] == SUBJECT
    shares = samples.hidden.sum((1, 2)) / (samples.hidden | visible).sum((1, 2))
    assert (shares == 0).sum() > 8 and (shares > 0.3).sum() > 8
    assert not (samples.hidden & visible).any()
    assert samples.in_front[samples.hidden].unique().tolist() == [0, 1]
    assert (samples.in_front == -1).any()


def test_roughness_rounds_corners_and_spares_exact_samples_and_threads():
    masks = torch.zeros(3, 1, 32, 32, dtype=torch.bool)
    masks[:2, :, 8:24, 8:24], masks[2, :, 16] = True, True
    roughness = Roughness(torch.tensor([2.0, 0, 2]), torch.full((3,), 0.5), torch.zeros(3, 2, 4, 4))
    rough = roughness.apply(masks)
    assert rough[0, 0, 8, 16] and not rough[0, 0, 8, 8]
    assert torch.equal(rough[1:], masks[1:])


def test_true_amodal_labels_give_shapes_and_samples(tmp_path):
    back, front = disc(100, 100), disc(140, 100)
    dataset, examples = (
        amodal_dataset(tmp_path, [[(back, back & ~front), (front, front)]]),
        Examples(),
    )
    add_examples(examples, dataset.records[0], dataset.categories, np.array([1, 0]))
    assert [shape.aspect for shape in examples.shapes] == [1, 1]
    behind, before = examples.true_samples
    share = behind.hidden.sum() / (behind.hidden | (behind.planes[:, ROLE] == SUBJECT)).sum()
    assert share == pytest.approx((back & front).sum() / back.sum(), abs=0.02)
    assert set(behind.in_front[behind.planes[:, SEGMENT] == 2].tolist()) == {1}
    assert set(before.in_front[before.planes[:, SEGMENT] == 1].tolist()) == {-1}
    assert not before.hidden.any()
    batches = mixed_batches(Occlusions(examples.shapes, examples.layouts, "cpu"), examples, 4)
    assert len(next(batches).planes) == 4


def test_the_recipe_gives_a_network_that_is_the_same_after_saving(tmp_path, ticks):
    network = train_network(["quince"], Examples(*studied((1, QUINCE, disc(99, 99)))), 5, "cpu", 2)
    network.save(tmp_path / FILE_NAME)
    loaded, planes = load_network(tmp_path), torch.ones(1, 3, 96, 96)
    assert loaded.class_names == ("quince",)
    torch.testing.assert_close(loaded.logits(planes), network.logits(planes), atol=0.02, rtol=0.02)


def test_adapting_learns_what_the_shipped_model_cannot_know(tmp_path, ticks, monkeypatch):
    """These round things all have a hidden stalk, as their amodal labels show."""

    def thing(x, radius):
        stalk = (abs(X - x) < 0.6 * radius) & (abs(Y - 80 - 1.1 * radius) < 1.1 * radius)
        return disc(x, 80, radius) | stalk, disc(x, 80, radius)

    monkeypatch.setattr(adaptation, "_READING", 0.4)
    images = [[thing(x, 15 + n) for x in range(30, 300, 60)] for n in range(14)]
    assert adaptation.adapt(amodal_dataset(tmp_path, images), tmp_path, 70)
    whole, visible = thing(150, 35)
    panoptic = scene((1, QUINCE, visible))
    own, shipped = (load_network(run).completer()(panoptic, CLASSES)[1] for run in (tmp_path, None))
    assert iou(own.mask(), whole) > iou(shipped.mask(), whole) + 0.05


def test_too_little_data_leaves_the_shipped_model_at_once(tmp_path):
    dataset = amodal_dataset(tmp_path, [[(disc(99, 99), disc(99, 99))]] * 4)
    start = time.monotonic()
    assert not adaptation.adapt(dataset, tmp_path, 600)
    assert time.monotonic() - start < 60
    assert not (tmp_path / FILE_NAME).exists()


def test_only_a_sure_gain_that_keeps_the_order_counts():
    shapes, noise = np.arange(40), np.tile([[0.1, 0.1], [-0.1, -0.1]], (20, 1))
    assert adaptation._is_gain(noise + np.array([0.05, 0]), shapes)
    assert not adaptation._is_gain(noise + np.array([0.02, 0]), shapes)
    assert not adaptation._is_gain(noise + np.array([0.05, -0.03]), shapes)
    assert not adaptation._is_gain(noise + np.array([0.05, 0]), shapes // 10)
