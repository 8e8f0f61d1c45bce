import numpy as np

from panoptic_comp.report.atlas import Atlas, Detection
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES


def detection():
    """A box of 2 by 2 cells, whose top-left cell is red in the photograph."""
    photo = np.zeros((100, 100, 3), dtype=np.uint8)
    photo[20:40, 10:30] = 255, 0, 0
    first = np.array([[0.9, 0.8], [0.1, 0.0]])
    mask = np.array([[1, 1], [1, 0]], dtype=np.float32)
    return Detection(
        "a.jpg", photo, [10, 20, 50, 60], CAR, 0.9, np.stack([first, 1 - first]), mask, None, None
    )


def test_a_patch_shows_a_cell_inside_the_mask_whose_posterior_exceeds_the_threshold():
    atlas = Atlas(Categories.from_coco(CLASSES), components=2)
    atlas.add(detection())
    assert atlas.cells.tolist() == [[0, 0], [1, 1]]
    assert atlas.usage.round(6).tolist() == [1.8, 2.2]
    assert [atlas.patches[CAR, part][0].getpixel((36, 36)) for part in (0, 1)] == [
        (255, 0, 0),
        (0, 0, 0),
    ]


def test_the_sample_of_patches_is_bounded():
    atlas = Atlas(Categories.from_coco(CLASSES), components=2)
    for _ in range(50):
        atlas.add(detection())
    assert (atlas.cells[CAR, 0], len(atlas.patches[CAR, 0])) == (50, 12)
