"""Deformable convolution: a kernel samples every tap, and one matrix product does the rest.

Shapes: B images, I input and O output channels, G groups, K taps, P = Bhw output positions.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from panoptic_comp.ops.kernels import launch


def deform_conv(
    x: Tensor, offset: Tensor, weight: Tensor, geometry: tuple[int, int, int]
) -> Tensor:
    device = x.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
    groups = x.shape[1] // weight.shape[1]
    pixels, shifts = (part.permute(0, 2, 3, 1).contiguous() for part in (x.to(dtype), offset))
    filters = weight.to(dtype).permute(0, 2, 3, 1).reshape(groups, len(weight) // groups, -1)
    with torch.autocast(device, enabled=False):
        return _Convolution.apply(pixels, shifts, filters, geometry).permute(0, 3, 1, 2)


class _Convolution(torch.autograd.Function):
    """The samples are K times the size of the input, so the backward pass takes them anew."""

    @staticmethod
    def forward(ctx: Any, pixels: Tensor, shifts: Tensor, filters: Tensor, geometry: Any) -> Tensor:
        """(B, h, w, O) from (B, H, W, I) pixels, (B, h, w, 2K) shifts, (G, O/G, K I/G) filters."""
        ctx.save_for_backward(pixels, shifts, filters)
        ctx.geometry = geometry
        out = _sample(pixels, shifts, filters, geometry) @ filters.mT
        return out.transpose(0, 1).reshape(*shifts.shape[:3], -1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        pixels, shifts, filters = ctx.saved_tensors
        upstream = grads[0].reshape(-1, *filters.shape[:2]).transpose(0, 1)
        to_filters = upstream.mT @ _sample(pixels, shifts, filters, ctx.geometry)
        to_pixels = torch.zeros_like(pixels, dtype=torch.float32)
        to_shifts = torch.empty_like(shifts)
        _run(pixels, shifts, upstream @ filters, ctx.geometry, to_pixels, to_shifts)
        return to_pixels.to(pixels.dtype), to_shifts, to_filters, None


def _sample(pixels: Tensor, shifts: Tensor, filters: Tensor, geometry: Any) -> Tensor:
    """(G, P, K I/G)."""
    samples = pixels.new_empty(len(filters), shifts.shape[:3].numel(), filters.shape[2])
    _run(pixels, shifts, samples, geometry)
    return samples


def _run(pixels: Tensor, shifts: Tensor, samples: Tensor, geometry: Any, *grads: Tensor) -> None:
    (groups, count, _), channels, taps = samples.shape, pixels.shape[3], shifts.shape[3] // 2
    block = min(triton.next_power_of_2(channels), 256)
    positions = 2048 // block
    launch(
        _sample_taps,
        triton.cdiv(count, positions) * taps,
        *(pixels, shifts, samples, *(grads or (samples, samples))),
        *(count, *pixels.shape[1:3], *shifts.shape[1:3], *geometry),
        SIDE=round(taps**0.5),
        CHANNELS=channels,
        GROUP=channels // groups,
        BLOCK=block,
        POSITIONS=positions,
        BACKWARD=bool(grads),
    )


@triton.jit(do_not_specialize=["count", "height", "width", "out_height", "out_width"])
def _sample_taps(
    pixels: tl.tensor,
    shifts: tl.tensor,
    samples: tl.tensor,
    to_pixels: tl.tensor,
    to_shifts: tl.tensor,
    count: tl.tensor,
    height: int,
    width: int,
    out_height: int,
    out_width: int,
    stride: int,
    padding: int,
    dilation: int,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    POSITIONS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """A program takes one tap of a few positions. Backward, `samples` holds their gradient."""
    tap = tl.program_id(0) % (SIDE * SIDE)
    position = tl.program_id(0) // (SIDE * SIDE) * POSITIONS + tl.arange(0, POSITIONS)
    exists = position < count
    image = position // (out_height * out_width)
    shift = (position.to(tl.int64) * (SIDE * SIDE) + tap) * 2
    y = position // out_width % out_height * stride - padding + tap // SIDE * dilation
    x = position % out_width * stride - padding + tap % SIDE * dilation
    dy = tl.load(shifts + shift, exists, 0).to(tl.float32)
    dx = tl.load(shifts + shift + 1, exists, 0).to(tl.float32)
    down, across = dy - tl.floor(dy), dx - tl.floor(dx)
    top, left = y + tl.floor(dy).to(tl.int32), x + tl.floor(dx).to(tl.int32)

    slope_y, slope_x = tl.zeros_like(dy), tl.zeros_like(dx)
    for first in range(0, CHANNELS, BLOCK):
        channel = first + tl.arange(0, BLOCK)[None, :]
        is_used = exists[:, None] & (channel < CHANNELS)
        row = position.to(tl.int64)[:, None] + channel // GROUP * count.to(tl.int64)
        own = samples + (row * (SIDE * SIDE) + tap) * GROUP + channel % GROUP
        if BACKWARD:
            value = tl.load(own, is_used, 0).to(tl.float32)
        else:
            value = tl.zeros((POSITIONS, BLOCK), tl.float32)
        for corner in tl.static_range(4):
            cell_y, cell_x = top + corner // 2, left + corner % 2
            is_on_map = (cell_y >= 0) & (cell_y < height) & (cell_x >= 0) & (cell_x < width)
            is_read = is_used & is_on_map[:, None]
            cell = ((image * height + cell_y).to(tl.int64) * width + cell_x)[:, None] * CHANNELS
            share_y = down if corner // 2 == 1 else 1 - down
            share_x = across if corner % 2 == 1 else 1 - across
            share = (share_y * share_x)[:, None]
            pixel = tl.load(pixels + cell + channel, is_read, 0).to(tl.float32)
            if BACKWARD:
                is_moved = is_read & (share != 0)
                tl.atomic_add(to_pixels + cell + channel, value * share, is_moved, sem="relaxed")
                pull = tl.sum(value * pixel, 1)
                slope_y += pull * share_x * (corner // 2 * 2 - 1)
                slope_x += pull * share_y * (corner % 2 * 2 - 1)
            else:
                value += pixel * share
        if not BACKWARD:
            tl.store(own, value, is_used)
    if BACKWARD:
        tl.store(to_shifts + shift, slope_y, exists)
        tl.store(to_shifts + shift + 1, slope_x, exists)
