"""What visible labels can teach: whole shapes, and how things stand to their neighbours."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from panoptic_comp.completion.crops import UNKNOWN_CLASS, Crops
from panoptic_comp.data.outlines import Patch
from panoptic_comp.structures import Panoptic

# A shape's box is stretched over a square bitmap, inside an empty border.
BITMAP, BORDER = 64, 2
MAX_NEIGHBOURS = 4
_MIN_AREA = 300
# Masks are compared on a grid of at most this side, so that large images cost no more.
_WORKING_SIDE = 800
_FAR = 9.0
_NEAR = np.ones((5, 5), np.uint8)


class Shape(NamedTuple):
    """A thing of which nothing is hidden, though the image's frame may cut it."""

    bitmap: np.ndarray  # (BITMAP, BITMAP) coverage, as bytes
    code: int  # its class, as in the class plane
    aspect: float  # width over height
    frame: np.ndarray  # (4,) left, top, right and bottom, where the box runs from -1 to 1


class Layout(NamedTuple):
    """The things that touch one thing. The rows beyond the last neighbour have empty boxes."""

    code: int
    codes: np.ndarray  # (MAX_NEIGHBOURS,)
    boxes: np.ndarray  # (MAX_NEIGHBOURS, 4) centre and half size, where its box runs from -1 to 1
    aspects: np.ndarray  # (MAX_NEIGHBOURS,)
    in_front: np.ndarray  # (MAX_NEIGHBOURS,) the logit that the neighbour is in front


class _Thing:
    """A visible mask, in a window that leaves two pixels around it."""

    def __init__(self, places: np.ndarray, place: int, mask: np.ndarray) -> None:
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        self.place, self.bottom = place, y + height
        self.centre = np.array([x + width / 2, y + height / 2])
        self.half_size = np.array([width / 2, height / 2])
        window = np.s_[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2]
        self.corner = (window[1].start, window[0].start)
        self.places, self.mask = places[window], mask[window].astype(np.uint8)
        hull = cv2.convexHull(cv2.findNonZero(self.mask))
        self.hull = cv2.fillConvexPoly(np.zeros_like(self.mask), hull, 1).view(bool)
        self.area = int(self.mask.sum())
        rim = cv2.dilate(self.mask, _NEAR) > self.mask
        # Both count pixels by the place of their segment.
        self.contacts = np.bincount(self.places[rim])
        self.in_hull = np.bincount(self.places[self.hull])

    def encloses(self, other: "_Thing") -> int:
        return int(self.in_hull[other.place]) if other.place < len(self.in_hull) else 0

    def behind(self, other: "_Thing") -> float:
        """A rough logit: the thing in front bites into the other's hull, and stands lower."""
        bitten, biting = self.encloses(other), other.encloses(self)
        doubt = 0.02 * min(self.area, other.area)
        lower = np.tanh((other.bottom - self.bottom) / (0.2 * self.half_size[1]))
        return float(3 * (bitten - biting) / (bitten + biting + doubt) + 0.8 * lower)


def study(
    panoptic: Panoptic, crops: Crops, amodal_masks: Mapping[int, Patch]
) -> tuple[list[Shape], list[Layout]]:
    """One image's whole shapes and layouts. `amodal_masks` are true ones, by segment id."""
    step = -(-max(crops.places.shape) // _WORKING_SIDE)
    places = np.ascontiguousarray(crops.places[::step, ::step])
    things = {
        place: _Thing(places, place, mask)
        for place in np.flatnonzero(crops.is_thing).tolist()
        if (mask := places == place).any()
    }
    shapes, layouts = [], []
    for place, thing in things.items():
        segment = panoptic.segments[place - 1]
        if segment.is_crowd or thing.area < _MIN_AREA:
            continue
        touching = np.argsort(-thing.contacts)[: np.count_nonzero(thing.contacts)].tolist()
        neighbours = [things[other] for other in touching if other in things]
        layouts.append(_layout(thing, neighbours[:MAX_NEIGHBOURS], crops.codes))
        code = int(crops.codes[place])
        if segment.id in amodal_masks:
            (rows, columns), whole = amodal_masks[segment.id]
            corner = columns.start, rows.start
            shapes.append(_shape(whole.astype(np.uint8), code, corner, crops.places.shape))
        elif (mask := _whole_mask(thing, neighbours)) is not None:
            shapes.append(_shape(mask, code, thing.corner, places.shape))
    return shapes, layouts


def _whole_mask(thing: _Thing, neighbours: list[_Thing]) -> np.ndarray | None:
    """The mask with what lies on it filled in, or None if a neighbour may hide more of it."""
    lying_on = [other for other in neighbours if thing.encloses(other) > 0.85 * other.area]
    hiding = [other for other in neighbours if other not in lying_on and thing.behind(other) > -1]
    if sum(thing.contacts[other.place] for other in hiding) > 0.06 * thing.contacts.sum():
        return None
    filling = np.isin(thing.places, [other.place for other in lying_on]).view(np.uint8)
    mask = thing.mask | (cv2.dilate(filling, _NEAR) & thing.hull)
    _, pieces, statistics, _ = cv2.connectedComponentsWithStats(mask)
    areas = statistics[1:, cv2.CC_STAT_AREA]
    if areas.max() < 0.97 * areas.sum():
        return None
    return (pieces == 1 + areas.argmax()).view(np.uint8)


def _shape(mask: np.ndarray, code: int, corner: tuple[int, int], size: tuple[int, ...]) -> Shape:
    x, y, width, height = cv2.boundingRect(mask)
    inner = (BITMAP - 2 * BORDER,) * 2
    bitmap = cv2.resize(
        255 * mask[y : y + height, x : x + width], inner, None, 0, 0, cv2.INTER_AREA
    )
    x, y = x + corner[0], y + corner[1]
    gaps = np.array([x, y, size[1] - x - width, size[0] - y - height], dtype=float)
    # Annotators stop a pixel or two short of the frame.
    gaps = np.where(gaps <= 2, 0, gaps) * 2 / [width, height, width, height]
    frame = (1 + gaps).clip(max=_FAR) * [-1, -1, 1, 1]
    return Shape(np.pad(bitmap, BORDER), code, width / height, frame.astype(np.float32))


def _layout(thing: _Thing, neighbours: list[_Thing], codes: np.ndarray) -> Layout:
    rows = np.zeros((MAX_NEIGHBOURS, 7), dtype=np.float32)
    rows[:, 5] = 1
    for row, other in zip(rows, neighbours, strict=False):
        centre = (other.centre - thing.centre) / thing.half_size
        size, aspect = other.half_size / thing.half_size, other.half_size[0] / other.half_size[1]
        row[:] = codes[other.place], *centre, *size, aspect, thing.behind(other)
    code = int(codes[thing.place])
    return Layout(code, rows[:, 0].astype(np.int64), rows[:, 1:5], rows[:, 5], rows[:, 6])


def geometric_shapes(count: int) -> Iterator[Shape]:
    """A square, then ellipses, polygons and lobed outlines, which stand for unseen classes."""
    rng = np.random.default_rng(0)
    for index in range(count):
        kind = index % 4
        corners = [4, 90, int(rng.choice([3, 3, 3, 4, 5, 6, 8])), 180][kind]
        angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
        radii = np.ones(corners)
        if kind == 2:
            angles += rng.normal(0, rng.choice([0, 0.15]), corners)
        if kind == 3:
            radii += rng.uniform(0.05, 0.35) * np.cos(rng.integers(2, 8) * angles)
        points = 200 + 140 * radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
        mask = cv2.fillPoly(np.zeros((400, 400), np.uint8), [points.round().astype(np.int32)], 1)
        shape = _shape(mask, UNKNOWN_CLASS, (4000, 4000), (9000, 9000))
        stretch = np.exp(rng.normal(0, 0.6 if kind == 0 else rng.choice([0, 0.4])))
        yield shape._replace(aspect=shape.aspect * stretch)
