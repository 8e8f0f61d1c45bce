"""Maps and masks as runs of equal pixels, of which there are far fewer than pixels.

Only runs leave a GPU, and the mergers decide run by run. Pixels are counted in reading order.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from panoptic_comp.ops.arrays import Array, flatnonzero, namespace, to_numpy
from panoptic_comp.structures import Size

# (n, 2): where each stretch of a mask starts and stops. None goes past the end of its row.
Spans = np.ndarray


def runs_of(labels: Array) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel of each run of an (H, W) map of integers, and its label."""
    xp, flat = namespace(labels), labels.reshape(-1)
    is_start = xp.ones_like(flat, dtype=xp.bool_ if xp is np else xp.bool)
    xp.not_equal(flat[1:], flat[:-1], out=is_start[1:])
    starts = flatnonzero(is_start)
    return to_numpy(starts), to_numpy(flat[starts]).astype(np.int64)


def spans_of(masks: Array, corner: tuple[int, int], width: int) -> list[Spans]:
    """Of (n, h, w) bool masks whose first pixel is at `corner`, on a canvas of that `width`."""
    xp, (count, rows, columns) = namespace(masks), masks.shape
    inner = masks[..., 1:] != masks[..., :-1]
    edges = flatnonzero(xp.concatenate([masks[..., :1], inner, masks[..., -1:]], -1))
    row = edges // (columns + 1)
    pixels = edges - row * (columns + 1) + row % rows * width + (corner[0] * width + corner[1])
    owners, pixels = to_numpy(xp.stack([row // rows, pixels]))
    bounds = np.searchsorted(owners, np.arange(count + 1)).tolist()
    return [pixels[start:stop].reshape(-1, 2) for start, stop in pairwise(bounds)]


def spans_of_mask(mask: np.ndarray) -> Spans:
    """Of one (H, W) bool mask."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return np.zeros((0, 2), np.int64)
    crop = mask[None, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return spans_of(crop, (int(rows[0]), int(columns[0])), mask.shape[1])[0]


def cut_runs(
    cuts: Sequence[np.ndarray], masks: Sequence[Spans], size: Size
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Cut the canvas at the pixels `cuts`, and wherever a mask starts or stops.

    Returns:
        The (R + 1,) bounds of the runs, and for each mask the runs that make it up.
    """
    spans = np.concatenate([np.zeros((0, 2), np.int64), *masks])
    bounds = np.sort(np.concatenate([[0, math.prod(size)], *cuts, spans.ravel()]))
    bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
    first, last = np.searchsorted(bounds, spans.ravel()).reshape(-1, 2).T
    runs = ranges(first, last)
    ends = np.append(0, np.cumsum(last - first))[np.cumsum([0, *map(len, masks)])].tolist()
    return bounds, [runs[start:stop] for start, stop in pairwise(ends)]


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """All the integers from each start up to its stop, one range after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def values_at(pixels: np.ndarray, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values at ascending `pixels`, which include the `starts` of the values' runs."""
    return values.repeat(np.diff(np.searchsorted(pixels, starts), append=len(pixels)))


def paint(ids: np.ndarray, lengths: np.ndarray, size: Size, original_size: Size) -> np.ndarray:
    """The int32 map of `original_size`, from each run's id on a canvas of `size`."""
    canvas = ids.astype(np.int32).repeat(lengths).reshape(size)
    if tuple(size) == tuple(original_size):
        return canvas
    return cv2.resize(canvas, original_size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
