import colorsys
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from panoptic_comp.report.captions import Captions
from panoptic_comp.report.colors import choose_shades
from panoptic_comp.report.hidden_parts import order_captions
from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.structures import Categories, Panoptic, Segment
from panoptic_comp.structures.amodal import Amodal
from tests.helpers import CAR, CLASSES, PERSON, SKY, panoptic


def draw(image, classes=CLASSES, **options):
    photo = np.full((*image.ids.shape, 3), 128, dtype=np.uint8)
    return np.asarray(draw_overlay(photo, image, Categories.from_coco(classes), **options))


def test_a_class_keeps_its_colour_whatever_else_is_in_the_picture():
    first = draw(panoptic("12 12", (1, CAR), (2, SKY)))
    second = draw(panoptic("73 73", (3, PERSON), (7, CAR)))
    assert np.array_equal(first[5, 5], second[5, 5])
    assert not np.array_equal(first[5, -5], second[5, -5])


def test_in_a_crowd_of_one_class_all_neighbours_differ():
    ids = np.random.default_rng(0).permutation(64).reshape(8, 8).astype(np.int32) + 1
    crowd = Panoptic(ids, tuple(Segment(id_, PERSON) for id_ in range(1, 65)))
    colors = draw(crowd)[60::64, 60::64].astype(int)
    for axis in (0, 1):
        assert np.abs(np.diff(colors, axis=axis)).max(2).min() > 25


def test_things_in_a_video_keep_their_shades():
    shades = choose_shades(panoptic("12", (1, CAR), (2, CAR)), 2)
    later = choose_shades(panoptic("32", (3, CAR), (2, CAR)), 2, shades)
    assert later[2] == shades[2] != later[3]


@pytest.mark.parametrize(("count", "degrees"), [(2, 45), (5, 30), (9, 15)])
def test_a_few_classes_never_share_a_hue(count, degrees):
    classes = [
        {"id": n, "name": "", "isthing": n % 2, "color": [200, 10 + n, 10]} for n in range(count)
    ]
    corners = [draw(panoptic("1", (1, n)), classes, long_side=64)[2, 2] for n in range(count)]
    hues = [360 * colorsys.rgb_to_hsv(*corner / 255)[0] for corner in corners]
    assert min(abs((a - b + 180) % 360 - 180) for a, b in combinations(hues, 2)) > degrees


def test_captions_never_cover_each_other():
    stripes = np.arange(300, dtype=np.int32)[None].repeat(60, 0) // 10 + 1
    captions = Captions(Image.new("RGB", (300, 60), "white"), stripes)
    for position in range(1, 31):
        captions.add(position, ["        "])
    grey = np.asarray(captions.picture)[..., 0]
    assert len(np.unique(grey)) == 2  # Two translucent captions together would be darker.
    assert 10 < ndimage.label(grey < 255)[1] < 30


def test_names_are_written_in_any_alphabet():
    def named(name):
        return draw(
            panoptic("1", (1, 0)), [{"id": 1, "name": name, "isthing": 1, "color": [0] * 3}]
        )

    assert not np.array_equal(named("кот"), named("дом"))


def test_a_hidden_part_is_drawn_only_where_it_lies_and_its_caption_names_what_hides_it():
    image = panoptic("1122 1122 3333", (1, CAR), (2, PERSON), (3, SKY))
    person = Amodal.from_crop(np.ones((2, 2), bool), (2, 0), (3, 4), 4)
    whole, hidden = (
        {1: Amodal.from_crop(np.ones((2, width), bool), (0, 0), (3, 4), 4, (2,)), 2: person}
        for width in (2, 3)
    )
    changed = (draw(image, amodal=whole) != draw(image, amodal=hidden)).any(2)
    assert 0.2 < changed[10:100, 266:374].mean() < 0.5  # It is hatched.
    assert not changed[:, 390:].any()
    captions = order_captions(image, Categories.from_coco(CLASSES), hidden)
    assert [texts[0] for texts in captions] == ["car #1\n33% behind #2", "person #2", "sky"]
