import numpy as np

from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES, PERSON, SKY, panoptic


def draw(image, classes=CLASSES):
    photo = np.full((*image.ids.shape, 3), 128, dtype=np.uint8)
    return np.asarray(draw_overlay(photo, image, Categories.from_coco(classes)))


def test_a_class_keeps_its_colour_whatever_else_is_in_the_picture():
    first = draw(panoptic("12 12", (1, CAR), (2, SKY)))
    second = draw(panoptic("73 73", (3, PERSON), (7, CAR)))
    assert np.array_equal(first[5, 5], second[5, 5])
    assert not np.array_equal(first[5, -5], second[5, -5])


def test_neighbours_of_one_class_differ():
    picture = draw(panoptic("12 12", (1, CAR), (2, CAR)))
    assert not np.array_equal(picture[5, 5], picture[5, -5])


def test_names_are_written_in_any_alphabet():
    def named(name):
        return draw(
            panoptic("1", (1, 0)), [{"id": 1, "name": name, "isthing": 1, "color": [0] * 3}]
        )

    assert not np.array_equal(named("кот"), named("дом"))
