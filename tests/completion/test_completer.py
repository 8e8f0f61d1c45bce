import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from panoptic_comp.completion import Completer
from panoptic_comp.completion.crops import CLASS, OTHER_THING, ROLE, SIDE, SUBJECT
from panoptic_comp.completion.network import FILE_NAME, SHIPPED, load_completer, load_network
from panoptic_comp.data import generated
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories, Panoptic, Segment
from panoptic_comp.structures.amodal import Amodal

CLASSES = Categories.from_coco(
    {"id": id_, "name": name, "isthing": id_ < 2}
    for id_, name in enumerate(["quince", "Dining_Table", "hedge", "sky-other"])
)
QUINCE, TABLE, HEDGE, SKY = range(4)
Y, X = np.mgrid[:200, :300]


@pytest.fixture(scope="module")
def completer():
    return load_completer()


def disc(x, y, radius=40):
    return np.hypot(X - x, Y - y) < radius


def scene(*layers):
    """From (id, class[, is crowd], mask) layers, back to front."""
    ids = np.zeros(layers[0][-1].shape, dtype=np.int32)
    for id_, *_, mask in layers:
        ids[mask] = id_
    return Panoptic(ids, tuple(Segment(*layer[:-1]) for layer in layers))


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def everywhere(planes):
    """A network for which everything is hidden, and the thing to the right is in front."""
    rightness = np.broadcast_to(np.arange(SIDE) - SIDE / 2, (len(planes), SIDE, SIDE))
    return np.stack([np.ones_like(rightness), rightness], 1)


@pytest.mark.parametrize("shift", [(45, 0), (-45, 0), (0, 45), (0, -45)])
def test_a_bitten_disc_of_an_unseen_class_is_made_round(completer, shift):
    back, front = disc(150, 100), disc(150 + shift[0], 100 + shift[1])
    amodal = completer(scene((70000, QUINCE, back), (5, QUINCE, front)), CLASSES)
    assert iou(amodal[70000].mask(), back) > 0.9 > iou(back & ~front, back)
    assert amodal[70000].hidden_by == (5,)
    assert (amodal[5].hidden_by, amodal[5].visible_fraction) == ((), 1)
    assert np.array_equal(amodal[5].mask(), front)


def test_stuff_hides_and_so_does_void_but_not_the_sky(completer):
    back, post = disc(150, 100), abs(X - 150) < 10
    behind_hedge = completer(scene((1, QUINCE, back), (2, HEDGE, post)), CLASSES)
    assert list(behind_hedge) == [1]
    assert behind_hedge[1].hidden_by == (2,)
    behind_void = completer(scene((1, QUINCE, back & ~post)), CLASSES)[1]
    assert behind_void.hidden_by == ()
    assert min(iou(behind_hedge[1].mask(), back), iou(behind_void.mask(), back)) > 0.9
    assert completer(scene((2, SKY, X >= 0), (1, QUINCE, back & ~post)), CLASSES)[1].hidden_by == ()


@pytest.mark.parametrize(
    "mask", [disc(150, 100), disc(0, 0), (abs(X - 99) < 30) & (abs(Y - 99) < 50), X >= 0]
)
def test_a_thing_that_nothing_hides_stays_as_it_is(completer, mask):
    amodal = completer(scene((1, QUINCE, mask)), CLASSES)[1]
    assert np.array_equal(amodal.mask(), mask)
    assert (amodal.visible_fraction, amodal.hidden_by) == (1, ())


def test_answers_agree_with_each_other_and_with_generated_truth(completer):
    ious = []
    for seed in range(6):
        whole = {}
        _, panoptic = generated.generate_scene(np.random.default_rng(seed), whole)
        amodal = completer(panoptic, generated.CATEGORIES)
        assert amodal.keys() == whole.keys()
        for id_, one in amodal.items():
            mask, visible = one.mask(), panoptic.ids == id_
            assert mask[visible].all()
            assert one.visible_fraction == visible.sum() / mask.sum()
            assert set(one.hidden_by) <= set(panoptic.ids[mask & ~visible].tolist())
            assert one.hidden_by or np.array_equal(mask, visible)
            assert not any(id_ in amodal[front].hidden_by for front in {*one.hidden_by} & {*amodal})
            ious.append((iou(mask, whole[id_]), iou(visible, whole[id_])))
    completed, as_seen = np.mean(ious, 0)
    assert completed > as_seen + 0.04


def test_of_two_things_only_the_one_behind_reaches_into_the_other():
    left, right = (X < 150) & disc(150, 100), (X >= 150) & disc(150, 100)
    panoptic = scene((3, SKY, X >= 0), (1, QUINCE, left), (2, QUINCE, right))
    amodal = Completer(everywhere, [])(panoptic, CLASSES)
    assert (amodal[1].hidden_by, amodal[2].hidden_by) == ((2,), ())
    assert np.array_equal(amodal[1].mask(), left | right)
    assert np.array_equal(amodal[2].mask(), right)


def test_a_hidden_part_that_does_not_join_the_visible_one_is_dropped():
    left, right = disc(100, 100, 30), disc(160, 100, 20)
    panoptic = scene((3, SKY, X >= 0), (1, QUINCE, left), (2, QUINCE, right))
    amodal = Completer(everywhere, [])(panoptic, CLASSES)[1]
    assert (amodal.hidden_by, amodal.visible_fraction) == ((), 1)


def test_a_crowd_hides_and_is_not_completed():
    panoptic = scene((1, QUINCE, disc(100, 100)), (2, QUINCE, True, disc(150, 100)))
    amodal = Completer(everywhere, [])(panoptic, CLASSES)
    assert (amodal[1].hidden_by, amodal[2].visible_fraction) == ((2,), 1)


def test_the_network_is_told_known_classes_however_they_are_spelt():
    seen = []

    def network(planes):
        seen.extend(planes)
        return everywhere(planes)

    panoptic = scene((1, TABLE, disc(100, 100)), (2, QUINCE, disc(150, 100)))
    Completer(network, ["person", "dining table"])(panoptic, CLASSES)
    table, _ = seen
    assert set(table[CLASS][table[ROLE] == SUBJECT]) == {2}
    assert set(table[CLASS][table[ROLE] == OTHER_THING]) == {0}


def test_empty_maps_specks_and_threads_are_taken(completer):
    assert completer(Panoptic(np.zeros((5, 7), np.int32), ()), CLASSES) == {}
    assert completer(scene((1, QUINCE, np.ones((1, 1), bool))), CLASSES)[1].visible_fraction == 1
    corners = (X % 299 == 0) & (Y % 199 == 0)
    panoptic = scene((1, QUINCE, corners), (2, QUINCE, Y == 50), (3, QUINCE, (X == 9) & (Y == 9)))
    for id_, amodal in completer(panoptic, CLASSES).items():
        assert amodal.mask()[panoptic.ids == id_].all()


def test_hundreds_of_things_in_a_large_image_take_one_crop_each_and_little_memory():
    batches = []

    def network(planes):
        batches.append(len(planes))
        return everywhere(planes)

    ids = np.arange(1, 301, dtype=np.int32).reshape(15, 20).repeat(100, 0).repeat(100, 1)
    panoptic = Panoptic(ids, tuple(Segment(id_, QUINCE) for id_ in range(1, 301)))
    tracemalloc.start()
    entries = [one.to_coco() for one in Completer(network, [])(panoptic, CLASSES).values()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(entries) == sum(batches) == 300
    assert peak < 5 * ids.nbytes  # A mask of the image's size for each would take 75 times.


@pytest.mark.parametrize("seed", range(4))
def test_run_lengths_equal_those_of_pycocotools(seed):
    mask = np.random.default_rng(seed).random((6, 9)) < [0.3, 0.8, 1, 0.8][seed]
    if seed == 3:
        mask[:2], mask[:, :3], mask[:, -1] = False, False, False
    entry = Amodal.from_crop(mask, (0, 0), (6, 9), 1).to_coco()["amodal_mask"]
    expected = coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8))
    assert entry == {"size": [6, 9], "counts": expected["counts"].decode()}


def test_the_geometry_imports_without_torch():
    code = (
        "import sys; sys.argv = ['panoptic-comp']; import panoptic_comp.commands.complete; "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_shipped_model_is_small_and_a_damaged_one_is_named(tmp_path):
    assert SHIPPED.stat().st_size <= 5e6
    (tmp_path / FILE_NAME).write_bytes(SHIPPED.read_bytes()[:100_000])
    with pytest.raises(UserError, match=f"{FILE_NAME} is not a whole completion model"):
        load_network(tmp_path)
