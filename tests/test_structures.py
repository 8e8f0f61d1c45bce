import numpy as np

from panoptic_comp.structures import Categories
from tests.helpers import CLASSES, panoptic


def test_things_come_first_whatever_the_order_in_the_file():
    categories = Categories.from_coco(CLASSES[::-1])
    assert categories.names == ("person", "car", "sky", "road")
    assert categories.index_of_id == {20: 0, 30: 1, 7: 2, 9: 3}
    assert Categories.from_coco(categories.to_coco()) == categories


def test_a_colour_is_the_datasets_own_or_follows_from_the_name():
    alone = Categories.from_coco([{"id": 1, "name": "car", "isthing": 1}])
    painted = Categories.from_coco([{"id": 1, "name": "car", "isthing": 1, "color": [1, 2, 3]}])
    assert alone.colors[0] == Categories.from_coco(CLASSES).colors[1]
    assert painted.colors == ((1, 2, 3),)


def test_classes_are_matched_by_name_and_namesakes_by_id():
    def things(*pairs):
        return Categories.from_coco({"id": i, "name": name, "isthing": 1} for i, name in pairs)

    ours = things((1, "car"), (2, "bat"), (3, "bat"), (4, "cow"))
    assert ours.indices_in(things((2, "bat"), (3, "bat"), (9, "car"))) == [2, 0, 1, None]


def test_positions_follow_the_order_of_segments():
    image = panoptic("950", (9, 0), (5, 0))
    assert np.array_equal(image.positions(image.ids), [[1, 2, 0]])


def test_boxes_and_areas_come_from_the_pixels():
    image = panoptic("0077 7703 0003", (7, 0), (5, 0), (3, 1))
    assert image.boxes().tolist() == [[0, 0, 4, 2], [0, 0, 0, 0], [3, 1, 4, 3]]
    assert image.areas().tolist() == [4, 0, 2]
