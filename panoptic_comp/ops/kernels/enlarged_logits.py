"""The winner among bilinearly enlarged logits, which are never written to memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from panoptic_comp.ops.kernels import launch

_PIXELS = 256


def highest_logits(
    logits: Tensor, ys: Tensor, xs: Tensor, with_probabilities: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `ops.enlarged_logits.highest_logits`."""
    logits = logits.contiguous()  # neighbouring pixels then read the same few cells of a channel
    values = logits.new_empty(len(ys), len(xs))
    channels, probabilities = torch.empty_like(values, dtype=torch.int32), torch.empty_like(values)
    launch(
        _find_winners,
        triton.cdiv(values.numel(), _PIXELS),
        *(logits, ys, xs, values, channels, probabilities, *logits.shape[1:], *values.shape),
        CHANNELS=len(logits),
        PIXELS=_PIXELS,
        SOFTMAX=with_probabilities,
    )
    return values, channels, probabilities if with_probabilities else None


@triton.jit
def _neighbours(position: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, ...]:
    index = tl.minimum(tl.maximum(position - 0.5, 0.0), (length - 1).to(tl.float32))
    before = index.to(tl.int32)
    return before, tl.minimum(before + 1, length - 1), index - before


@triton.jit(do_not_specialize=["height", "width", "rows", "columns"])
def _find_winners(
    logits: tl.tensor,
    ys: tl.tensor,
    xs: tl.tensor,
    values: tl.tensor,
    channels: tl.tensor,
    probabilities: tl.tensor,
    height: int,
    width: int,
    rows: int,
    columns: int,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    SOFTMAX: tl.constexpr,
) -> None:
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    exists = pixel < rows * columns
    above, below, down = _neighbours(tl.load(ys + pixel // columns, exists, 0), height)
    left, right, across = _neighbours(tl.load(xs + pixel % columns, exists, 0), width)
    best = tl.full((PIXELS,), float("-inf"), tl.float32)
    winner, total = tl.zeros((PIXELS,), tl.int32), tl.zeros((PIXELS,), tl.float32)
    for channel in range(CHANNELS):
        upper = tl.load(logits + above * width + left)
        upper += (tl.load(logits + above * width + right) - upper) * across
        lower = tl.load(logits + below * width + left)
        lower += (tl.load(logits + below * width + right) - lower) * across
        value = upper + (lower - upper) * down
        if SOFTMAX:
            ratio = tl.exp(-tl.abs(value - best))
            total = tl.where(value > best, total * ratio + 1, total + ratio)
        winner = tl.where(value > best, channel, winner)
        best = tl.maximum(best, value)
        logits += height * width
    tl.store(values + pixel, best, exists)
    tl.store(channels + pixel, winner, exists)
    if SOFTMAX:
        tl.store(probabilities + pixel, 1 / total, exists)
