"""What the network sees: the panoptic map around one thing, the subject, on a small grid."""

import re
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.categories import class_key

SIDE = 96
# A crop has three planes of whole numbers: each cell's role, its segment and its class.
CHANNELS = 3
ROLE, SEGMENT, CLASS = range(CHANNELS)
# Stuff and void share a role, since what one dataset calls stuff another leaves unlabelled.
BACKGROUND, SUBJECT, OTHER_THING, OUTSIDE = range(4)
UNKNOWN_CLASS = 0
# Two things meet where their cells lie within a square of this side.
CONTACT = 5

# The margin around the visible box, in units of the geometric mean of its sides.
_MARGIN = 0.9

Length = TypeVar("Length")


def crop_size(width: Length, height: Length) -> tuple[Length, Length]:
    """The size of the crop around a visible box; for numbers, arrays and tensors alike."""
    margin = _MARGIN * (width * height) ** 0.5  # type: ignore[operator]
    return width + 2 * margin, height + 2 * margin


def plain_name(name: str) -> str:
    """One spelling for "Dining table", "dining_table" and "diningtable"."""
    return re.sub(r"[\s_-]", "", class_key(name).casefold())


def class_codes(categories: Categories, class_names: Sequence[str]) -> np.ndarray:
    """Each class's value in the class plane: its place in `class_names`, counted from 1."""
    known = {plain_name(name): code for code, name in enumerate(class_names, 1)}
    things = categories.thing_names
    codes = [known.get(plain_name(name), UNKNOWN_CLASS) for name in things]
    return np.array(codes + [UNKNOWN_CLASS] * categories.num_stuff, dtype=np.int64)


class Crops:
    """One image's crops. A segment goes by its place in `segments`, counted from 1; void is 0."""

    def __init__(self, panoptic: Panoptic, categories: Categories, codes: np.ndarray) -> None:
        self.places = panoptic.positions(panoptic.ids)
        self.boxes = dict(enumerate(panoptic.boxes().astype(int).reshape(-1, 2, 2), 1))
        classes = panoptic.classes()
        self.is_thing = np.append(False, classes < categories.num_things)
        self.codes = np.append(UNKNOWN_CLASS, codes[classes])
        self._roles = np.where(self.is_thing, OTHER_THING, BACKGROUND)

    def planes(self, place: int) -> np.ndarray:
        """(CHANNELS, SIDE, SIDE) float32."""
        places = self.sample(self.places, place, outside=-1)
        inside = places >= 0
        places = places.clip(0)
        roles = np.where(places == place, SUBJECT, np.where(inside, self._roles[places], OUTSIDE))
        return np.stack([roles, places, self.codes[places]], dtype=np.float32)

    def sample(self, image: np.ndarray, place: int, outside: int = 0) -> np.ndarray:
        """(SIDE, SIDE): an (H, W) map's values at the centres of the crop's cells."""
        corner, cell = self._grid(place)
        xs, ys = np.floor(corner[:, None] + cell[:, None] * (np.arange(SIDE) + 0.5)).astype(int)
        rows, columns = ys.clip(0, image.shape[0] - 1), xs.clip(0, image.shape[1] - 1)
        inside = (rows == ys)[:, None] & (columns == xs)
        return np.where(inside, image[rows[:, None], columns], outside)

    def enlarge(self, values: np.ndarray, place: int, level: int) -> tuple[np.ndarray, int, int]:
        """Where a crop of bytes exceeds `level`, in the image's pixels.

        Returns:
            A mask of a part of the image that also holds the subject, and its left and top.
        """
        corner, cell = self._grid(place)
        low, high = self.boxes[place]
        x, y, width, height = cv2.boundingRect((values > level).view(np.uint8))
        if width:
            low = np.minimum(low, corner + cell * (x - 1, y - 1)).clip(0).astype(int)
            high = np.maximum(high, corner + cell * (x + width + 1, y + height + 1)).astype(int)
            high = np.minimum(high, self.places.shape[::-1])
        to_cells = np.column_stack([np.diag(1 / cell), (low + 0.5 - corner) / cell - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        enlarged = cv2.warpAffine(values, to_cells, (high - low).tolist(), flags=flags)
        return enlarged > level, int(low[0]), int(low[1])

    def _grid(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """The crop's top left corner and the size of a cell, as (x, y) in pixels."""
        low, high = self.boxes[place]
        size = np.array(crop_size(*(high - low)))
        return (low + high - size) / 2, size / SIDE
