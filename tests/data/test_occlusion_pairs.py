import numpy as np
import pytest

from panoptic_comp import UserError
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.occlusion_pairs import match_masks
from panoptic_comp.fusion.calibration.pairs import find_pairs
from panoptic_comp.runs.datasets import training_records
from tests.helpers import edit_json, panoptic, tiny_config
from tests.overlaps import write_overlaps


def row(text):
    return np.array([[mark == "#" for mark in text]])


@pytest.mark.parametrize(
    ("owners", "expected"),
    [("1111222222", [(1, 0)]), ("1111111222", [(0, 1)]), ("1111333222", [])],
    ids=["the second", "the first", "a third"],
)
def test_the_owner_of_the_overlap_is_in_front(owners, expected):
    truth = panoptic(owners + "3", (1, 0), (2, 1), (3, 2))
    pairs = find_pairs({1: row("#######...."), 2: row("....######.")}, truth, 0.2)
    assert pairs[["front", "back"]].tolist() == expected


@pytest.mark.parametrize(("least", "count"), [(0.2, 1), (0.21, 0)])
def test_a_pair_shares_enough_of_either_mask(least, count):
    truth = panoptic("1111111122222", (1, 0), (2, 1))
    masks = {1: row("#########...."), 2: row("........#####")}
    assert len(find_pairs(masks, truth, least)) == count


def test_a_mask_shows_its_thing_however_much_of_it_is_hidden():
    truth = panoptic("1122222233344", (1, 0), (2, 1), (3, 2), (4, 0, True))
    masks = ["########.....", "..######.....", "..#####......", "........###..", "...........##"]
    beneath = [truth.ids[row(mask)] for mask in masks]
    # Then a duplicate, a mask on stuff, and one on a crowd.
    assert match_masks(truth, 2, [0, 1, 1, 0, 0], beneath).tolist() == [1, 2, 0, 0, 0]


def test_an_instances_file_gives_masks_and_boxes_their_hidden_parts(tmp_path):
    labels = write_overlaps(tmp_path, 1)
    whole = "PANOPTIC_COMP.DATA.TRAIN.INSTANCES", tmp_path / "instances.json"
    for overrides, width in (((), 16), (whole, 24)):
        cfg = tiny_config(labels, *overrides)
        things = PanopticMapper(cfg)(training_records(cfg)[0])["instances"]
        assert things.gt_masks.tensor.sum((1, 2)).tolist() == [width * 32, 36 * 48]
        assert things.gt_boxes.area().tolist() == [width * 32, 36 * 48]

    def replace_the_image(content):
        content["images"][0].update(id=9, file_name="other.jpg")
        for entry in content["annotations"]:
            entry["image_id"] = 9

    edit_json(tmp_path / "instances.json", replace_the_image)
    with pytest.raises(UserError, match="lacks image 1"):
        training_records(tiny_config(labels, *whole))
    with pytest.raises(UserError, match="only visible masks"):
        training_records(tiny_config(labels, "PANOPTIC_COMP.DATA.UNCUT_MASKS", True))
