"""The winner among enlarged logits, and its probability, without ever holding them all.

Shapes: C channels of (h, w) cells, read at H ascending `ys` and W `xs` as `resample` reads them.
"""

import math
from typing import NamedTuple

import numpy as np

from panoptic_comp.ops.arrays import Array, first_maximum, like, to_numpy
from panoptic_comp.ops.resample import resample

# Logits are enlarged this many at a time, to stay in the CPU's cache.
_STRIP_ELEMENTS = 2**22
# A channel this far below the winner changes its probability by under a millionth.
_NEGLIGIBLE = 14


class Winners(NamedTuple):
    """Each is (H, W)."""

    logits: Array
    channels: Array  # the first of equals
    probabilities: Array | None


def highest_logits(
    logits: Array, ys: Array, xs: Array, with_probabilities: bool = False
) -> Winners:
    if isinstance(logits, np.ndarray):
        return _in_strips(logits, ys, xs, with_probabilities)

    from panoptic_comp.ops import backends  # it imports torch, which NumPy's callers may lack

    if backends.suits_triton(logits):
        from panoptic_comp.ops.kernels.enlarged_logits import highest_logits as kernel

        return Winners(*kernel(logits, ys, xs, with_probabilities))
    found = _in_strips(to_numpy(logits), to_numpy(ys), to_numpy(xs), with_probabilities)
    return Winners(*(None if part is None else like(part, logits) for part in found))


def _in_strips(
    logits: np.ndarray, ys: np.ndarray, xs: np.ndarray, with_probabilities: bool
) -> Winners:
    size = len(ys), len(xs)
    values, channels = np.empty(size, np.float32), np.empty(size, np.int32)
    probabilities = np.empty(size, np.float32) if with_probabilities else None
    height = max(1, _STRIP_ELEMENTS // (len(logits) * len(xs)))
    for first in range(0, len(ys), height):
        rows = slice(first, first + height)
        top = min(max(0, math.floor(ys[rows][0] - 0.5)), logits.shape[1] - 1)
        band = logits[:, top : max(top, math.floor(ys[rows][-1] - 0.5)) + 2]
        contenders = _contenders(band, _NEGLIGIBLE * with_probabilities)
        strip = resample(np.ascontiguousarray(band[contenders]), ys[rows] - top, xs)
        values[rows], best = first_maximum(strip)
        channels[rows] = contenders[best]
        if probabilities is not None:
            strip -= values[rows]
            probabilities[rows] = 1 / np.exp(strip, out=strip).sum(0)
    return Winners(values, channels, probabilities)


def _contenders(band: np.ndarray, margin: float) -> np.ndarray:
    """The channels that come within `margin` of winning somewhere in a few rows of cells.

    Between two columns a channel stays within the range of its cells there, so it cannot win if
    its highest is below another's lowest.
    """
    highest, lowest = band.max(1), band.min(1)
    if band.shape[2] > 1:
        highest = np.maximum(highest[:, 1:], highest[:, :-1])
        lowest = np.minimum(lowest[:, 1:], lowest[:, :-1])
    return np.flatnonzero(~(highest + margin < lowest.max(0)).all(1))
