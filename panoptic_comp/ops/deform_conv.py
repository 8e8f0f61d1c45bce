"""Deformable convolution (v1, one offset group) that also trains quickly on a CPU.

Shapes: B images, I input and O output channels, K kernel taps, (H, W) in and (h, w) out.
"""

import torch
import torch.nn.functional as F
from detectron2.layers.deform_conv import deform_conv as detectron2_deform_conv
from torch import Tensor
from torchvision.ops import deform_conv2d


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
    geometry, groups = (stride, padding, dilation), x.shape[1] // weight.shape[1]
    # Detectron2's kernel has no bf16, and refuses maps smaller than the filter.
    fits_kernel = x.is_cuda and min(x.shape[2:]) >= weight.shape[-1]
    if groups == 1 and not fits_kernel:
        return _project_then_sample(x, offset.to(weight.dtype), weight, *geometry)
    with torch.autocast(x.device.type, enabled=False):
        x, offset, weight = (part.to(weight.dtype).contiguous() for part in (x, offset, weight))
        if fits_kernel:
            return detectron2_deform_conv(x, offset, weight, *geometry, groups)
        return deform_conv2d(x, offset, weight, None, *((step, step) for step in geometry))


def _project_then_sample(
    x: Tensor, offset: Tensor, weight: Tensor, stride: int, padding: int, dilation: int
) -> Tensor:
    """Sampling and projection are both linear, so one matmul can do all the taps first."""
    batch, _, height, width = x.shape
    out_channels, in_channels, side, _ = weight.shape
    taps = side * side
    out_height, out_width = offset.shape[2:]
    projection = weight.permute(2, 3, 0, 1).reshape(taps * out_channels, in_channels)
    # One row for each (image, y, x, tap).
    table = F.linear(x.permute(0, 2, 3, 1), projection).reshape(-1, out_channels).to(weight.dtype)

    def count(length: int) -> Tensor:
        return torch.arange(length, device=x.device)

    tap = count(taps)
    offset = offset.permute(0, 2, 3, 1)  # (B, h, w, 2K)
    top = count(out_height)[:, None, None] * stride - padding + tap // side * dilation
    left = count(out_width)[:, None] * stride - padding + tap % side * dilation
    rows, row_weights = _neighbours(top + offset[..., 0::2], height)
    columns, column_weights = _neighbours(left + offset[..., 1::2], width)

    first_row = count(batch)[:, None, None, None] * height
    row_starts = [(first_row + row) * (width * taps) + tap for row in rows]
    indices = torch.cat([start + column * taps for start in row_starts for column in columns], -1)
    weights = torch.cat([dy * dx for dy in row_weights for dx in column_weights], -1)
    out = F.embedding_bag(
        indices.view(-1, 4 * taps), table, mode="sum", per_sample_weights=weights.view(-1, 4 * taps)
    )
    return out.view(batch, out_height, out_width, out_channels).permute(0, 3, 1, 2)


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
