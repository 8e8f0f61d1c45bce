"""Deformable convolution (v1, one offset group).

Where a tap lies exactly on a pixel the output has a kink, and the offset's gradient is the slope
toward the next pixel. Detectron2's op differs one pixel before the map, where it takes the slope
from the other side, which is 0.

Shapes: B images, I input and O output channels, K kernel taps, (H, W) in, P = Bhw positions out.
"""

import torch
import torch.nn.functional as F
from detectron2.layers.deform_conv import deform_conv as detectron2_deform_conv
from torch import Tensor
from torchvision.ops import deform_conv2d

from panoptic_comp.ops import backends
from panoptic_comp.ops.cpu_products import linear

# A CPU samples this many values in one pass, to stay in its cache.
_CHUNK_ELEMENTS = 2**22
# Detectron2's op counts its sampled values in a 32-bit integer, and is wrong past 64 images.
_MAX_SAMPLES, _MAX_IMAGES = 2**31 - 2**24, 64

Geometry = tuple[int, int, int]  # stride, padding, dilation


def deform_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: int = 1,
    padding: int = 1,
    dilation: int = 1,
    use_triton: bool = True,
) -> Tensor:
    """Convolve, with each tap displaced by its offset.

    Args:
        x: (B, I, H, W).
        offset: (B, 2K, h, w), as (dy, dx) for each tap.
        weight: (O, I / groups, k, k).
        use_triton: if not, CUDA tensors go to Detectron2's op.

    Returns:
        (B, O, h, w).
    """
    geometry = stride, padding, dilation
    if use_triton and backends.suits_triton(x):
        from panoptic_comp.ops.kernels.deform_conv import deform_conv as kernel

        return kernel(x, offset, weight, geometry)
    if backends.is_traced(x):
        return deform_conv2d(
            x, offset, weight, None, (stride,) * 2, (padding,) * 2, (dilation,) * 2
        )
    # Detectron2's op refuses maps that are smaller than the filter.
    if x.is_cuda and min(x.shape[2:]) >= weight.shape[-1]:
        return _by_detectron2(x, offset, weight, geometry)
    return _by_embedding_bag(x, offset.to(weight.dtype), weight, geometry)


def _by_detectron2(x: Tensor, offset: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """It runs in the weights' precision, since it has no bf16."""
    samples = max(x.shape[1], len(weight)) * offset[0].numel() // 2
    images = min(max(1, _MAX_SAMPLES // samples), _MAX_IMAGES)
    groups = x.shape[1] // weight.shape[1]
    with torch.autocast("cuda", enabled=False):
        x, offset, weight = (part.to(weight.dtype).contiguous() for part in (x, offset, weight))
        chunks = zip(x.split(images), offset.split(images), strict=True)
        return torch.cat([detectron2_deform_conv(*c, weight, *geometry, groups) for c in chunks])


def _by_embedding_bag(x: Tensor, offset: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    """Sampling and projection are both linear, so either can come first."""
    batch, channels, height, width = x.shape
    corners, shares = _corners(offset, height, width, weight.shape[-1], *geometry)
    pixels = x.permute(0, 2, 3, 1).reshape(-1, channels)
    needs_gradient = torch.is_grad_enabled() and any(p.requires_grad for p in (x, offset, weight))
    if needs_gradient and channels == weight.shape[1]:
        out = _project_then_sample(pixels, weight, corners, shares)
    else:
        out = _sample_then_project(pixels.to(weight.dtype), weight, corners, shares)
    return out.view(batch, *offset.shape[2:], len(weight)).permute(0, 3, 1, 2)


def _project_then_sample(pixels: Tensor, weight: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    """(P, O). One matmul does all the taps, and the backward pass has few, long sums."""
    taps = corners.shape[1]
    # One row for each pixel and tap.
    table = linear(pixels, weight.permute(2, 3, 0, 1).flatten(0, 2)).view(-1, len(weight))
    rows = corners * taps + torch.arange(taps, device=corners.device)[:, None]
    return F.embedding_bag(
        rows.flatten(1), table.to(weight.dtype), mode="sum", per_sample_weights=shares.flatten(1)
    )


def _sample_then_project(pixels: Tensor, weight: Tensor, corners: Tensor, shares: Tensor) -> Tensor:
    """(P, O), a few positions at a time, with nothing nine times the size of the map."""
    (count, taps, _), (outputs, inputs, _, _) = corners.shape, weight.shape
    groups = pixels.shape[1] // inputs
    projection = weight.unflatten(0, (groups, -1)).permute(0, 1, 3, 4, 2).flatten(2).contiguous()
    out = pixels.new_empty(count, outputs)
    step = 2 ** max(0, (_CHUNK_ELEMENTS // (taps * pixels.shape[1])).bit_length() - 1)
    for start in range(0, count, step):
        some = slice(start, start + step)
        bags, bag_shares = corners[some].flatten(0, 1), shares[some].flatten(0, 1)
        sampled = F.embedding_bag(bags, pixels, mode="sum", per_sample_weights=bag_shares)
        by_group = sampled.view(-1, taps, groups, inputs).permute(2, 0, 1, 3).flatten(2)
        if groups == 1:
            out[some] = linear(by_group[0], projection[0])
        else:
            out[some] = (by_group @ projection.mT).transpose(0, 1).flatten(1)
    return out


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
