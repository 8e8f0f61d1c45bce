import numpy as np
import pytest

from panoptic_comp import UserError
from panoptic_comp.data.labels import Source
from panoptic_comp.training.own_data.split import split_images
from tests.helpers import BACKGROUND, THINGS, write_dataset


def named(records):
    return {record["name"] for record in records}


def scenes(folder, count, rare=()):
    """Scenes that are not alike. All have people, and those in `rare` also have a car."""
    random = np.random.default_rng(0)

    def scene(number):
        corners = random.integers(0, (84, 52), (12, 2)).tolist()
        people = [(10 + n, 20, x, y, x + 10, y + 10) for n, (x, y) in enumerate(corners)]
        return people + (THINGS[1:] if number in rare else [])

    return Source(write_dataset(folder, list(map(scene, range(count))))).read().records


def with_copies(records, times):
    return [{**r, "name": f"{copy}_{r['name']}"} for r in records for copy in range(times)]


def test_copies_of_a_photograph_stay_on_one_side(tmp_path):
    records = with_copies(scenes(tmp_path, 20), 3)
    train, validation, is_held_out, caveat = split_images(records, [], limit=100)
    assert (len(train), len(validation), is_held_out, caveat) == (51, 9, True, "")
    assert not {r["file_name"] for r in train} & {r["file_name"] for r in validation}


@pytest.mark.parametrize("rare", range(7))
def test_the_only_example_of_a_class_is_trained_on(tmp_path, rare):
    split = split_images(scenes(tmp_path, 7, rare=[rare]), [], limit=100)
    assert len(split.validation) == 1
    assert f"{rare + 1}.jpg" in named(split.train)


def test_validation_images_that_are_also_trained_on_are_not_scored(tmp_path):
    records = scenes(tmp_path, 8)
    split = split_images(records[:5], with_copies(records[3:], 1), limit=100)
    assert named(split.train) == named(records[:5])
    assert named(split.validation) == {"0_6.jpg", "0_7.jpg", "0_8.jpg"}
    assert "leaves out 2 that are copies" in split.caveat


def test_a_validation_set_that_is_the_training_set_is_replaced(tmp_path):
    records = scenes(tmp_path, 8)
    split = split_images(records, records, limit=100)
    assert split.is_held_out
    assert named(split.train) == named(records) - named(split.validation) != named(records)


def test_frames_of_a_fixed_camera_are_split_by_name_with_a_caveat(tmp_path):
    records = Source(write_dataset(tmp_path, [BACKGROUND + THINGS] * 7)).read().records
    split = split_images(records, [], limit=100)
    assert named(split.validation) == {"7.jpg"}
    assert "near copies" in split.caveat


def test_one_image_is_too_few(tmp_path):
    with pytest.raises(UserError, match="Label at least two"):
        split_images(scenes(tmp_path, 1), [], limit=100)
