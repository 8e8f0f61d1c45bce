"""Instances files that could be misread in silence."""

import math
import time

import pytest

from panoptic_comp import UserError
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source, read_amodal, read_panoptic
from panoptic_comp.data.results import MaskResults
from tests.data.helpers import areas, box, run_lengths, write_file, write_instances
from tests.helpers import edit_json

CARS = {1: "car", 2: "post"}
POST = box(2, 40, 0, 50, 64)
# A car of 400 pixels, which the post cuts in two.
CUT = {
    **box(1, 0, 0, 0, 0, iscrowd=1),
    "segmentation": run_lengths((20, 20, 40, 30), (50, 20, 70, 30)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "labels.json"


def test_supervisions_split_object_is_no_crowd(path):
    classes = {id_: {"name": n, "supercategory": "common-objects"} for id_, n in CARS.items()}
    assert ("car", 400) in areas(Source(write_instances(path, classes, [POST, CUT])).read())


@pytest.mark.parametrize(
    "annotations",
    [
        [POST, {**CUT, "id": 900100000001}],
        [{**POST, "segmentation": run_lengths((40, 0, 50, 64))}, CUT],
        [POST, {**CUT, "segmentation": run_lengths((0, 0, 20, 20))}],
        [POST, box(1, 0, 40, 9, 50), CUT],
    ],
)
def test_real_crowds_stay_crowds(path, annotations):
    assert ("car crowd", 400) in areas(Source(write_instances(path, CARS, annotations)).read())


def test_a_crowd_that_could_be_a_split_object_needs_the_setting(path):
    write_instances(path, CARS, [POST, CUT])
    with pytest.raises(UserError, match=r"several pieces.*--iscrowd"):
        Source(path).read()
    assert ("car", 400) in areas(Source(path, iscrowd="objects").read())
    assert ("car crowd", 400) in areas(Source(path, iscrowd="crowds").read())


@pytest.mark.parametrize(
    ("x", "fields", "expected"),
    [
        (48, {"area": 1257, "bbox": [28, 12, 40, 40]}, math.pi * 400),
        (48, {"area": 1257}, math.pi * 400),
        (48, {"bbox": [28, 12, 40, 40]}, math.pi * 400),
        (0, {"area": 628, "bbox": [0, 12, 20, 40]}, math.pi * 200),
        (48, {"area": 221, "bbox": [48, 32, 13, 17]}, 12 * 16),
    ],
)
def test_two_points_are_the_circle_or_rectangle_that_fits_the_area_and_box(
    path, x, fields, expected
):
    shape = {**box(1, 0, 0, 0, 0, **fields), "segmentation": [[x, 32, x + 12, 48]]}
    found = dict(areas(Source(write_instances(path, CARS, [shape])).read()))
    assert found["car"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (box(3, 0, 0, 9, 9), "category_id 3 is not among"),
        (box(1, 0.1, 0.1, 0.9, 0.9), "look normalised"),
        (box(1, 200, 200, 300, 300), "no object has any pixel"),
    ],
)
def test_labels_that_would_turn_into_background_are_refused(path, annotation, cause):
    with pytest.raises(UserError, match=cause):
        Source(write_instances(path, CARS, [annotation])).read()


def test_results_that_count_classes_from_one_do_not_turn_into_background(path):
    categories = Source(write_instances(path, CARS, [POST])).read().categories
    results = [box(category, 0, 0, 9, 9, score=0.9) for category in (2, 3)]
    with pytest.raises(UserError, match="category_id 3"):
        MaskResults(write_file(path.with_name("results.json"), results), categories)


def test_a_listed_size_past_the_limit_is_refused_before_it_is_drawn(path):
    write_instances(path, CARS, [POST])
    edit_json(path, lambda content: content["images"][0].update(width=96000, height=64000))
    with pytest.raises(UserError, match="96000x64000, which is over 80 megapixels"):
        Source(path).read()


def test_an_unused_class_changes_nothing_when_the_things_are_named(path):
    write_instances(path, CARS, [POST])
    assert areas(Source(path, kinds=ThingStuffNames(things=["post"])).read()) == [
        ("background", 86 * 64),
        ("post", 640),
    ]


def test_a_thousand_small_objects_cost_their_own_area_and_not_the_images(path):
    corners = [(n % 32 * 120, n // 32 * 90) for n in range(1000)]
    write_instances(path, CARS, [box(1, x, y, x + 20, y + 20) for x, y in corners])
    edit_json(path, lambda content: content["images"][0].update(width=4000, height=3000))
    (record,) = Source(path).read().records
    start = time.process_time()
    assert len(read_panoptic(record).segments) == 1001
    assert time.process_time() - start < 1.5  # Drawn at the image's size, they take five seconds.


@pytest.mark.parametrize("key", ["visible_mask", "inmodal_seg"])
def test_amodal_labels_give_visible_truth_whole_masks_and_the_order(path, key):
    # The larger post is in front, against the rule for plain overlaps.
    car = box(1, 30, 20, 45, 30, **{key: run_lengths((30, 20, 40, 30))})
    dataset = Source(write_instances(path, CARS, [car, POST])).read()
    assert areas(dataset)[1:] == [("car", 100), ("post", 640)]
    labels = read_amodal(dataset.records[0])
    assert {id_: mask.sum() for id_, mask in labels.masks.items()} == {1: 150, 2: 640}
    assert labels.in_front == {(2, 1)}


def test_cocoas_known_masks_and_pairs_are_kept(real_data):
    found = [read_amodal(r) for r in Source(real_data / "cocoa/labels.json").read().records]
    # Eight of the 280 repeat another object's visible mask, and a pixel has only one segment.
    assert sum(len(labels.patches) for labels in found if labels) == 272
    assert sum(len(labels.in_front) for labels in found if labels) == 338
