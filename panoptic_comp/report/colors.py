"""The colours of overlays: a hue for each class, and a shade of it for each thing."""

import colorsys
from functools import lru_cache

import numpy as np

from panoptic_comp.structures import Categories, Panoptic

# Up to this many classes, every one has its own hue. With more, a thing's class differs from
# the few before it, since datasets list like classes together.
_FEW_CLASSES, _NEARBY_CLASSES = 12, 5
# A thing's shade: its turn of the hue, as a share of the class's spread, then its
# saturation and value.
_SHADES = np.array(
    [
        (0.0, 0.95, 0.95),
        (0.0, 0.4, 1.0),
        (0.0, 1.0, 0.45),
        (0.45, 0.8, 1.0),
        (-0.45, 1.0, 0.7),
        (-0.45, 0.65, 1.0),
        (0.45, 0.8, 0.6),
    ]
)
_MAX_SPREAD = 1 / 6
_LIKENESS = 1 / (0.01 + np.square(_SHADES[:, None] - _SHADES).sum(2))
# Stuff is kept pale, so that things stand out from stuff of a like hue.
_STUFF_SATURATION = 0.35
# Neighbours are looked for in a map with about this long side.
_GRID = 200
# Successive multiples of it, as hues, stay far apart.
_GOLDEN_TURN = 0.381966

Shades = dict[int, int]  # each thing's row of `_SHADES`, by its id


def class_palette(panoptic: Panoptic, categories: Categories, shades: Shades) -> np.ndarray:
    """(1 + N, 3): black for void, then each segment's colour."""
    hues, spread = _class_hues(categories)
    colors = [(0.0, 0.0, 0.0)]
    for segment in panoptic.segments:
        hue = hues[segment.category]
        if segment.id in shades:
            turn, saturation, value = _SHADES[shades[segment.id]]
            colors.append(colorsys.hsv_to_rgb((hue + turn * spread) % 1, saturation, value))
        else:
            _, saturation, value = _hsv(categories, segment.category)
            colors.append(colorsys.hsv_to_rgb(hue, min(saturation, _STUFF_SATURATION), value))
    return np.rint(255 * np.array(colors)).astype(np.uint8)


def thing_palette(panoptic: Panoptic, categories: Categories) -> np.ndarray:
    """(1 + N, 3): a hue for each thing by its id, so that its hidden outline can be traced."""
    colors = [(0.0, 0.0, 0.0)]
    for segment in panoptic.segments:
        is_thing = categories.is_thing(segment.category)
        hue = segment.id * _GOLDEN_TURN % 1
        colors.append(colorsys.hsv_to_rgb(hue, 0.85, 1) if is_thing else (0.25, 0.25, 0.25))
    return np.rint(255 * np.array(colors)).astype(np.uint8)


def choose_shades(panoptic: Panoptic, num_things: int, kept: Shades | None = None) -> Shades:
    """Each thing's shade: the least like those of the things of its class that it touches.

    Args:
        kept: shades that must not change, as in a video.
    """
    classes, ids = panoptic.classes(), [segment.id for segment in panoptic.segments]
    step = max(1, max(panoptic.ids.shape) // _GRID)
    grid = panoptic.positions(panoptic.ids[::step, ::step])
    touches = np.zeros((len(ids) + 1,) * 2, dtype=bool)
    for reach in (1, 2):
        touches[grid[reach:], grid[:-reach]] = touches[grid[:, reach:], grid[:, :-reach]] = True
    # Things that do not touch count a little, so that all the shades come into use.
    weights = (classes[:, None] == classes) * np.where((touches | touches.T)[1:, 1:], 1, 1e-4)
    things = np.flatnonzero(classes < num_things).tolist()
    shades = {ids[row]: kept[ids[row]] for row in things if kept and ids[row] in kept}
    likeness = np.zeros((len(ids), len(_SHADES)))
    for row in sorted(things, key=lambda row: ids[row] not in shades):
        shade = shades.setdefault(ids[row], int(np.argmin(weights[row] @ likeness)))
        likeness[row] = _LIKENESS[shade]
    return shades


@lru_cache(8)
def _class_hues(categories: Categories) -> tuple[list[float], float]:
    """Each class's hue, its own unless an earlier one is too like it; and its shades' spread."""
    is_few = len(categories) <= _FEW_CLASSES
    rivals = len(categories) if is_few else _NEARBY_CLASSES
    gap = min(0.5 / rivals, _MAX_SPREAD)
    circle = np.arange(360) / 360
    hues: list[float] = []
    for index in range(len(categories)):
        hue, earlier = _hsv(categories, index)[0], np.array(hues[-rivals:])
        if hues and (is_few or categories.is_thing(index)) and _distance(hue, earlier).min() < gap:
            hue = circle[_distance(circle[:, None], earlier).min(1).argmax()]
        hues.append(float(hue))
    return hues, gap if is_few else _MAX_SPREAD


def _distance(hue: float | np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.abs((hue - others + 0.5) % 1 - 0.5)


def _hsv(categories: Categories, index: int) -> tuple[float, float, float]:
    return colorsys.rgb_to_hsv(*(part / 255 for part in categories.colors[index]))
