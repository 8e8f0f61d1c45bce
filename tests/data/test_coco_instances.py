import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from panoptic_comp import UserError, train
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source, read_instances, read_panoptic
from panoptic_comp.data.outlines import read_outline, to_rle
from tests.data.helpers import areas
from tests.helpers import THINGS, tiny_overrides

NAMES = ["objects", "person", "tie", "sky", "road"]  # Roboflow puts an unused class first


def polygon(name, x0, y0, x1, y1, **fields):
    outline = [[x0, y0, x1, y0, x1, y1, x0, y1]]
    return {"image_id": 0, "category_id": NAMES.index(name), "segmentation": outline, **fields}


def brushed(name, **fields):
    """Columns 2 and 3 of the 10 by 8 image, as CVAT and COCO's crowds write them."""
    outline = {"size": [8, 10], "counts": [16, 16, 48]}
    return {**polygon(name, 0, 0, 0, 0, iscrowd=1, **fields), "segmentation": outline}


@pytest.fixture
def read(tmp_path):
    def read(*annotations, names=NAMES, **kinds):
        content = {
            "images": [{"id": 0, "file_name": "a.jpg", "width": 10, "height": 8}],
            "categories": [{"id": id_, "name": name} for id_, name in enumerate(names)],
            "annotations": annotations,
        }
        (tmp_path / "labels.json").write_text(json.dumps(content))
        return Source(tmp_path / "labels.json", kinds=ThingStuffNames(**kinds)).read()

    return read


@pytest.mark.parametrize("step", [1, -1])
def test_the_smaller_thing_is_in_front_and_things_are_in_front_of_stuff(read, step):
    shapes = [
        polygon("tie", 2, 2, 4, 4),
        polygon("person", 0, 0, 6, 8),
        polygon("sky", 5, 0, 10, 1),
    ]
    assert areas(read(*shapes[::step], stuff=["sky"])) == [("person", 44), ("sky", 4), ("tie", 4)]


def test_the_polygons_of_a_stuff_class_are_one_segment(read):
    shapes = polygon("sky", 0, 0, 2, 2), polygon("sky", 5, 0, 8, 2)
    assert areas(read(*shapes, stuff=["sky", "road"])) == [("sky", 10)]


def test_with_no_stuff_named_the_rest_is_background(read):
    assert areas(read(polygon("person", 0, 0, 5, 4))) == [("background", 60), ("person", 20)]


def test_background_can_be_named_beside_other_stuff(read):
    dataset = read(polygon("sky", 0, 0, 10, 2), stuff=["sky", "background"])
    assert areas(dataset) == [("background", 60), ("sky", 20)]


def test_labelmes_background_class_and_two_point_rectangle(read):
    rectangle = {**polygon("person", 0, 0, 0, 0, area=30), "segmentation": [[6, 5, 1, 1]]}
    line = {**polygon("person", 0, 0, 0, 0, area=9), "segmentation": [[0, 0, 9, 7]]}
    dataset = read(rectangle, line, names=["_background_", "person"])
    assert areas(dataset) == [("_background_", 60), ("person", 20)]


@pytest.mark.parametrize(
    "outline",
    [
        [1, 1, 5, 1, 5, 3, 1, 3],
        [[1, 1], [5, 1], [5, 3], [1, 3]],
        [[[1, 1], [5, 1], [5, 3], [1, 3]]],
    ],
)
def test_polygons_are_read_however_they_are_nested(read, outline):
    assert ("tie", 8) in areas(read({**polygon("tie", 0, 0, 0, 0), "segmentation": outline}))


def test_a_crowd_lies_behind_even_a_larger_thing(read):
    found = areas(read(polygon("person", 3, 0, 10, 8), brushed("person")))
    assert found == [("background", 16), ("person", 56), ("person crowd", 8)]


def test_a_mask_brushed_in_cvat_is_an_object_and_no_crowd(read):
    found = areas(
        read(polygon("tie", 8, 0, 9, 1), brushed("person", attributes={"occluded": False}))
    )
    assert ("person", 16) in found


def test_a_file_of_only_run_lengths_has_no_crowds(read):
    assert ("person", 16) in areas(read(brushed("person")))


def test_a_box_without_a_mask_is_neither_object_nor_background(read):
    box = {**polygon("person", 0, 0, 0, 0, bbox=[0, 0, 5, 8]), "segmentation": []}
    assert areas(read(box, polygon("tie", 1, 1, 3, 3))) == [("background", 40), ("tie", 4)]
    with pytest.raises(UserError, match="boxes and no masks"):
        read(box)


def test_uncut_masks_stay_available_under_their_segments_ids(read):
    (record,) = read(polygon("person", 0, 0, 6, 8), polygon("tie", 2, 2, 4, 4)).records
    ids = read_panoptic(record).ids
    found = [(i["area"], (ids == i["id"]).sum()) for i in read_instances(record, len(NAMES))]
    assert found == [(48, 44), (4, 4)]


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        ({"size": [10, 8], "counts": [80]}, "a mask is 8x10.*10x8"),
        ({"size": [8, 10], "counts": [16, 16]}, "do not add up"),
        ({"size": [8, 10], "counts": "23"}, "do not add up"),
        ({"size": [8, 10], "counts": ""}, "do not add up"),
        ([[0, 0, 5, 0, 1e12, 5]], "no pixel position"),
    ],
)
def test_a_damaged_mask_is_refused(read, outline, cause):
    with pytest.raises(UserError, match=rf"a\.jpg.*{cause}"):
        read({**polygon("tie", 0, 0, 0, 0), "segmentation": outline})


@pytest.mark.parametrize("seed", range(20))
def test_compressed_run_lengths_come_back_as_pycocotools_wrote_them(seed):
    rng = np.random.default_rng(seed)
    mask = np.asfortranarray(rng.random((300, 200)) < 10.0 ** -rng.uniform(0, 5), dtype=np.uint8)
    mask ^= seed % 2
    written = {"size": [300, 200], "counts": coco_mask.encode(mask)["counts"].decode()}
    outline = read_outline({"segmentation": written}, (300, 200), "here")
    assert np.array_equal(coco_mask.decode(to_rle(outline, (300, 200))), mask)


def test_an_instances_file_trains_and_scores_ap_on_the_uncut_masks(labels, tmp_path):
    content = json.loads(labels.read_text())
    content["categories"] = [{"id": 1, "name": "person"}, {"id": 2, "name": "car"}]
    content["annotations"] = [
        {**polygon("person", *box), "image_id": image, "category_id": category}
        for image in (1, 2)
        for category, (_, _, *box) in enumerate(THINGS, 1)
    ]
    labels.write_text(json.dumps(content))
    steps = ["SOLVER.MAX_ITER", 140, "PANOPTIC_COMP.BASELINE.LENGTH", 0.5]
    steps += ["SOLVER.WARMUP_ITERS", 5, "INPUT.RANDOM_FLIP", "none"]
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *steps))
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["PQ_th"] > 60
    assert results["per_class"]["3"]["name"] == "background"
    assert results["mask_AP50"] > 90


def test_real_instance_annotations_keep_nearly_every_person(real_data):
    dataset = Source(real_data / "people/val.json").read()
    things = [s for r in dataset.records for s in read_panoptic(r).segments if s.category == 0]
    assert 938 <= sum(not segment.is_crowd for segment in things) <= 943
