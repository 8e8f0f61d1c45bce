"""The winner among enlarged logits, and its probability, without ever holding them all.

Shapes: C channels of (h, w) cells, read at H ascending `ys` and W `xs` as `resample` reads them.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.ops.resample import resample

# Logits are enlarged this many at a time, to stay in the CPU's cache.
_STRIP_ELEMENTS = 2**21


def highest_logits(logits: Tensor, ys: Tensor, xs: Tensor) -> tuple[Tensor, Tensor]:
    """Each (H, W): the highest logit, and the first channel that has it."""
    values = logits.new_empty(len(ys), len(xs))
    channels = torch.empty_like(values, dtype=torch.int64)
    for rows in _strips(logits, ys, xs):
        if logits.is_cuda:  # choosing channels would stall the host
            values[rows], channels[rows] = resample(logits, ys[rows], xs).max(0)
            continue
        top = min(max(0, math.floor(ys[rows][0] - 0.5)), logits.shape[1] - 1)
        band = logits[:, top : math.floor(ys[rows][-1] - 0.5) + 2]
        contenders = _contenders(band)
        values[rows], best = resample(band[contenders], ys[rows] - top, xs).max(0)
        channels[rows] = contenders[best]
    return values, channels


def highest_probabilities(logits: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """(H, W): the softmax of the highest logit."""
    probabilities = logits.new_empty(len(ys), len(xs))
    for rows in _strips(logits, ys, xs):
        strip = resample(logits, ys[rows], xs)
        probabilities[rows] = 1 / strip.sub_(strip.amax(0)).exp_().sum(0)
    return probabilities


def _strips(logits: Tensor, ys: Tensor, xs: Tensor) -> Iterator[slice]:
    elements = _STRIP_ELEMENTS * (32 if logits.is_cuda else 1)
    height = max(1, elements // (len(logits) * len(xs)))
    return (slice(top, top + height) for top in range(0, len(ys), height))


def _contenders(band: Tensor) -> Tensor:
    """The channels that can win somewhere in a few rows of cells.

    Between two columns a channel stays within the range of its cells there, so it cannot win if
    its highest is below another's lowest.
    """
    highest = F.max_pool1d(band.amax(1), 2, stride=1, padding=1)
    lowest = -F.max_pool1d(-band.amin(1), 2, stride=1, padding=1)
    always_loses = (highest < lowest.amax(0)).all(1)
    return (~always_loses).nonzero()[:, 0]
