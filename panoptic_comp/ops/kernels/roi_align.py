"""Aligned RoIAlign over the levels of a pyramid, which lie one after another in a table.

Shapes: T cells of all the levels and images, D channels, R RoIs, k bins a side.
"""

from functools import cache
from itertools import accumulate
from math import prod
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from panoptic_comp.ops.kernels import launch

Shapes = tuple[tuple[int, ...], ...]  # each level's images, height and width


def roi_align(
    table: Tensor,
    shapes: Shapes,
    scales: tuple[float, ...],
    rois: Tensor,
    levels: Tensor,
    side: int,
    sampling_ratio: int,
) -> Tensor:
    """(R, D, k, k) in fp32, from a (T, D) table and (R, 5) RoIs."""
    layout = _layout(shapes, scales, table.device)
    bins = _Pooling.apply(table, (rois.float().contiguous(), levels, layout), side, sampling_ratio)
    return bins.permute(0, 3, 1, 2)


@cache
def _layout(shapes: Shapes, scales: tuple[float, ...], device: torch.device) -> Tensor:
    """Each level's first row, height, width and scale. It is kept, since CUDA graphs read it."""
    starts = accumulate(map(prod, shapes), initial=0)
    rows = [
        (at, *shape[1:], scale) for at, shape, scale in zip(starts, shapes, scales, strict=False)
    ]
    with torch.inference_mode(False):
        return torch.tensor(rows, dtype=torch.float64, device=device)


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, places: Any, side: int, sampling_ratio: int) -> Tensor:
        ctx.settings = table.shape, table.dtype, places, sampling_ratio
        bins = table.new_empty(len(places[0]), side, side, table.shape[1], dtype=torch.float32)
        _run(table, bins, places, sampling_ratio, is_backward=False)
        return bins

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        shape, dtype, places, sampling_ratio = ctx.settings
        table = grads[0].new_zeros(shape)
        _run(table, grads[0].contiguous(), places, sampling_ratio, is_backward=True)
        return table.to(dtype), None, None, None


def _run(table: Tensor, bins: Tensor, places: Any, sampling_ratio: int, is_backward: bool) -> None:
    block = triton.next_power_of_2(table.shape[1])
    launch(
        _pool_bin,
        bins.shape[:3].numel(),
        *(table, bins, *places),
        SIDE=bins.shape[1],
        SAMPLES=sampling_ratio,
        CHANNELS=table.shape[1],
        BLOCK=block,
        BACKWARD=is_backward,
        num_warps=min(max(1, block // 256), 8),
    )


@triton.jit
def _neighbours(position: tl.tensor, length: tl.tensor) -> tuple[tl.tensor, ...]:
    """The cells on both sides of a position, and their shares, which are 0 far off the map."""
    is_near = ((position >= -1) & (position <= length)).to(tl.float32)
    position = tl.minimum(tl.maximum(position, 0.0), (length - 1).to(tl.float32))
    before = position.to(tl.int32)
    fraction = position - before
    return before, tl.minimum(before + 1, length - 1), (1 - fraction) * is_near, fraction * is_near


@triton.jit
def _pool_bin(
    table: tl.tensor,
    bins: tl.tensor,
    rois: tl.tensor,
    levels: tl.tensor,
    layout: tl.tensor,
    SIDE: tl.constexpr,
    SAMPLES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """A program takes one bin. Backward, it adds the bin's gradient to the table's."""
    index = tl.program_id(0)
    roi = rois + index // (SIDE * SIDE) * 5
    level = layout + tl.load(levels + index // (SIDE * SIDE)) * 4
    height, width = tl.load(level + 1).to(tl.int32), tl.load(level + 2).to(tl.int32)
    scale = tl.load(level + 3).to(tl.float32)
    start = tl.load(level).to(tl.int64) + tl.load(roi).to(tl.int64) * height * width
    x0, y0 = tl.load(roi + 1) * scale - 0.5, tl.load(roi + 2) * scale - 0.5
    bin_width = tl.div_rn(tl.load(roi + 3) * scale - 0.5 - x0, SIDE * 1.0)
    bin_height = tl.div_rn(tl.load(roi + 4) * scale - 0.5 - y0, SIDE * 1.0)
    if SAMPLES > 0:
        rows, columns = tl.full((), SAMPLES, tl.float32), tl.full((), SAMPLES, tl.float32)
    else:
        rows, columns = tl.ceil(bin_height), tl.ceil(bin_width)
    top, left = y0 + index // SIDE % SIDE * bin_height, x0 + index % SIDE * bin_width
    count = tl.maximum(rows * columns, 1.0)

    channel = tl.arange(0, BLOCK)
    is_used = channel < CHANNELS
    own = bins + index.to(tl.int64) * CHANNELS + channel
    value = tl.load(own, is_used, 0) / count if BACKWARD else tl.zeros((BLOCK,), tl.float32)
    row = tl.full((), 0.5, tl.float32)
    while row < rows:
        above, below, upper, lower = _neighbours(top + row * bin_height / rows, height)
        column = tl.full((), 0.5, tl.float32)
        while column < columns:
            before, after, nearer, further = _neighbours(left + column * bin_width / columns, width)
            for corner in tl.static_range(4):
                y = below if corner // 2 == 1 else above
                x = after if corner % 2 == 1 else before
                share_y = lower if corner // 2 == 1 else upper
                share_x = further if corner % 2 == 1 else nearer
                cell = table + (start + y * width + x) * CHANNELS + channel
                if BACKWARD:
                    tl.atomic_add(cell, value * (share_y * share_x), is_used, sem="relaxed")
                else:
                    value += tl.load(cell, is_used, 0).to(tl.float32) * (share_y * share_x)
            column += 1
        row += 1
    if not BACKWARD:
        tl.store(own, value / count, is_used)
