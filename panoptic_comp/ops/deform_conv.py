"""Deformable convolution (v1, one offset group) that also trains quickly on a CPU.

Sampling and projection are both linear, so either can come first.

Shapes: B images, I input and O output channels, K kernel taps, (H, W) in, P = Bhw positions out.
"""

import torch
import torch.nn.functional as F
from detectron2.layers.deform_conv import deform_conv as detectron2_deform_conv
from torch import Tensor

# Sampled values in one pass, to stay in the CPU's cache.
_CHUNK_ELEMENTS = 2**21


def deform_conv(
    x: Tensor, offset: Tensor, weight: Tensor, stride: int = 1, padding: int = 1, dilation: int = 1
) -> Tensor:
    """Convolve, with each tap displaced by its offset.

    Args:
        x: (B, I, H, W).
        offset: (B, 2K, h, w), as (dy, dx) for each tap.
        weight: (O, I / groups, k, k).

    Returns:
        (B, O, h, w), in fp32 or better.
    """
    (batch, channels, height, width), side = x.shape, weight.shape[-1]
    geometry, groups = (stride, padding, dilation), channels // weight.shape[1]
    offset = offset.to(weight.dtype)
    # Detectron2's kernel has no bf16, and refuses maps smaller than the filter.
    if x.is_cuda and min(height, width) >= side:
        with torch.autocast("cuda", enabled=False):
            x, offset, weight = (part.to(weight.dtype).contiguous() for part in (x, offset, weight))
            return detectron2_deform_conv(x, offset, weight, *geometry, groups)
    corners, shares = _corners(offset, height, width, side, *geometry)
    pixels = x.permute(0, 2, 3, 1).reshape(-1, channels)
    needs_gradient = torch.is_grad_enabled() and any(p.requires_grad for p in (x, offset, weight))
    if needs_gradient and groups == 1:
        out = _project_then_sample(pixels, weight, corners, shares)
    else:
        out = _sample_then_project(pixels.to(weight.dtype), weight, corners, shares)
    return out.view(batch, *offset.shape[2:], len(weight)).permute(0, 3, 1, 2)


def _project_then_sample(pixels: Tensor, weight: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    """(P, O). One matmul does all the taps, and the backward pass has few, long sums."""
    taps = corners.shape[1]
    # One row for each pixel and tap.
    table = F.linear(pixels, weight.permute(2, 3, 0, 1).flatten(0, 2)).view(-1, len(weight))
    rows = corners * taps + torch.arange(taps, device=corners.device)[:, None]
    return F.embedding_bag(
        rows.flatten(1), table.to(weight.dtype), mode="sum", per_sample_weights=shares.flatten(1)
    )


def _sample_then_project(pixels: Tensor, weight: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    """(P, O), a few positions at a time, with nothing nine times the size of the map."""
    (count, taps, _), (outputs, inputs, _, _) = corners.shape, weight.shape
    groups = pixels.shape[1] // inputs
    projection = (
        weight.view(groups, -1, inputs, taps).permute(0, 3, 2, 1).flatten(1, 2).contiguous()
    )
    out = pixels.new_empty(count, groups, outputs // groups)
    step = max(1, _CHUNK_ELEMENTS // (taps * pixels.shape[1]))
    for start in range(0, count, step):
        some = slice(start, start + step)
        bags, bag_shares = corners[some].flatten(0, 1), shares[some].flatten(0, 1)
        sampled = F.embedding_bag(bags, pixels, mode="sum", per_sample_weights=bag_shares)
        by_group = sampled.view(-1, taps, groups, inputs).permute(2, 0, 1, 3).flatten(2)
        out[some] = (by_group @ projection).transpose(0, 1)
    return out.flatten(1)


def _corners(
    offset: Tensor, height: int, width: int, side: int, stride: int, padding: int, dilation: int
) -> tuple[Tensor, Tensor]:
    """Each (P, K, 4): the pixels around each tap, counted through the batch, and their shares."""

    def count(length: int) -> Tensor:
        return torch.arange(length, device=offset.device)

    batch, _, out_height, out_width = offset.shape
    tap, offset = count(side**2), offset.permute(0, 2, 3, 1)
    top = count(out_height)[:, None, None] * stride - padding + tap // side * dilation
    left = count(out_width)[:, None] * stride - padding + tap % side * dilation
    rows, row_shares = _neighbours(top + offset[..., 0::2], height)
    columns, column_shares = _neighbours(left + offset[..., 1::2], width)
    starts = [(count(batch).view(-1, 1, 1, 1) * height + row) * width for row in rows]
    corners = torch.stack([start + column for start in starts for column in columns], -1)
    shares = torch.stack([dy * dx for dy in row_shares for dx in column_shares], -1)
    return corners.flatten(0, 2), shares.flatten(0, 2)


def _neighbours(position: Tensor, length: int) -> tuple[list[Tensor], list[Tensor]]:
    """The cells on both sides of each position, and their weights, which are 0 off the map."""
    floor = position.detach().floor()
    fraction = position - floor
    cells = [floor.long(), floor.long() + 1]
    weights = [
        share * ((cell >= 0) & (cell < length))
        for cell, share in zip(cells, (1 - fraction, fraction), strict=True)
    ]
    return [cell.clamp(0, length - 1) for cell in cells], weights
