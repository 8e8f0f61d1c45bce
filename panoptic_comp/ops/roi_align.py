"""RoIAlign over a whole feature pyramid at once: one Triton kernel, or one `embedding_bag`.

Shapes: B images, D channels, R RoIs, k bins a side.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.ops import backends


class _Taps(NamedTuple):
    """Along one axis, the cells that each bin reads. Bins have different numbers of them."""

    cells: Tensor  # (T,), bin after bin
    weights: Tensor  # (T,)
    starts: Tensor  # (R, k) into T
    counts: Tensor  # (R, k)


def pyramid_roi_align(
    pyramid: Sequence[Tensor],
    scales: Sequence[float],
    rois: Tensor,
    levels: Tensor,
    side: int,
    sampling_ratio: int = 0,
) -> Tensor:
    """What torchvision's `roi_align(aligned=True)` gives for each RoI on its level.

    Args:
        pyramid: (B, D, H, W) for each level.
        rois: (R, 5): image index, x0, y0, x1, y1.
        levels: (R,) indices into `pyramid`.
        sampling_ratio: samples along a bin's side; 0 takes about one for each cell.

    Returns:
        (R, D, k, k), channels last, in fp32 or better.
    """
    channels = pyramid[0].shape[1]
    dtype = torch.promote_types(pyramid[0].dtype, torch.float32)
    tables = [level.permute(0, 2, 3, 1).reshape(-1, channels) for level in pyramid]
    table = torch.cat(tables) if len(tables) > 1 else tables[0].contiguous()
    if len(rois) == 0:
        return table[:0].to(dtype).view(0, channels, side, side)
    if backends.suits_triton(table):
        from panoptic_comp.ops.kernels.roi_align import roi_align as kernel

        shapes = tuple((len(level), *level.shape[2:]) for level in pyramid)
        return kernel(table, shapes, tuple(scales), rois, levels, side, sampling_ratio)

    table = table.to(dtype)
    heights, widths = levels.new_tensor([level.shape[2:] for level in pyramid])[levels].unbind(1)
    level_starts = _starts(levels.new_tensor([len(rows) for rows in tables]))
    image_starts = level_starts[levels] + rois[:, 0].long() * heights * widths
    boxes = rois[:, 1:].to(dtype) * table.new_tensor(scales)[levels, None] - 0.5
    ys = _taps(boxes[:, 1], boxes[:, 3], heights, side, sampling_ratio)
    xs = _taps(boxes[:, 0], boxes[:, 2], widths, side, sampling_ratio)
    roi_of_y = torch.repeat_interleave(ys.counts.sum(1))
    row_starts = image_starts[roi_of_y] + ys.cells * widths[roi_of_y]

    # A bin reads every pair of one of its y taps and one of its x taps.
    def by_bin(values: Tensor) -> Tensor:
        return values.expand(-1, side, side).flatten()

    x_counts = by_bin(xs.counts[:, None, :])
    counts = by_bin(ys.counts[:, :, None]) * x_counts
    offsets = _starts(counts)
    bins = torch.repeat_interleave(counts)
    pair = torch.arange(len(bins), device=bins.device) - offsets[bins]
    row_length = x_counts[bins]
    y = by_bin(ys.starts[:, :, None])[bins] + pair // row_length
    x = by_bin(xs.starts[:, None, :])[bins] + pair % row_length
    pooled = F.embedding_bag(
        row_starts[y] + xs.cells[x],
        table,
        offsets,
        mode="sum",
        per_sample_weights=ys.weights[y] * xs.weights[x],
    )
    return pooled.view(-1, side, side, channels).permute(0, 3, 1, 2)


def _taps(low: Tensor, high: Tensor, lengths: Tensor, side: int, sampling_ratio: int) -> _Taps:
    """Average each bin's samples along one axis, so that no cell is read twice."""
    step = ((high - low) / side)[:, None, None]
    samples = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    last = lengths[:, None, None] - 1
    sample = torch.arange(max(int(samples.max()), 1), device=low.device)
    bin_ = torch.arange(side, device=low.device)[:, None]
    divisor = samples.clamp(min=1)
    position = low[:, None, None] + bin_ * step + (sample + 0.5) * step / divisor  # (R, k, samples)
    share = ((sample < samples) & (position >= -1) & (position <= last + 1)) / divisor

    position = torch.minimum(position.clamp(min=0), last)
    cell = position.long()
    fraction = position - cell
    first = cell[..., :1]
    relative = torch.where(share > 0, cell - first, 0)
    weights = position.new_zeros(len(low), side, int(relative.max()) + 2)
    weights.scatter_add_(2, relative, share * (1 - fraction))
    weights.scatter_add_(2, relative + 1, share * fraction)

    used = weights > 0
    cells = first + torch.arange(weights.shape[2], device=low.device)
    counts = used.sum(2)
    return _Taps(cells[used], weights[used], _starts(counts.flatten()).view_as(counts), counts)


def _starts(counts: Tensor) -> Tensor:
    return counts.cumsum(0) - counts
