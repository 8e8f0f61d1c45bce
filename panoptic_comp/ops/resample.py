"""Bilinear reading of maps at chosen rows and columns.

Positions are continuous: cell i spans i to i + 1. Past the outer cells' centres, values repeat.
"""

import torch
from torch import Tensor


def resample(maps: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Read (..., h, w) maps at ascending positions, giving (..., len(ys), len(xs))."""
    above, below, down = _neighbours(ys, maps.shape[-2])
    left, right, across = _neighbours(xs, maps.shape[-1])
    # Columns are the slow direction, so they are read before the rows multiply. On a GPU, asking
    # which rows are needed would stall the host.
    first, last = (0, maps.shape[-2]) if maps.is_cuda else (int(above[0]), int(below[-1]))
    rows = maps[..., first : last + 1, :]
    rows = rows[..., left].lerp_(rows[..., right], across)
    upper, lower = rows.index_select(-2, above - first), rows.index_select(-2, below - first)
    return upper.lerp_(lower, down[:, None])


def paste(masks: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """Stretch (N, m, m) masks over their (N, 4) boxes in (N, height, width) maps of zeros."""
    rows = _stretch(boxes[:, 1], boxes[:, 3], masks.shape[1], height)
    columns = _stretch(boxes[:, 0], boxes[:, 2], masks.shape[2], width)
    return rows @ masks @ columns.transpose(1, 2)


def inside(boxes: Tensor, height: int, width: int) -> Tensor:
    """(N, height, width): whether each pixel's centre is in each of the (N, 4) boxes."""
    rows = _between(boxes[:, 1], boxes[:, 3], height)
    columns = _between(boxes[:, 0], boxes[:, 2], width)
    return rows[:, :, None] & columns[:, None, :]


def centres(start: int, stop: int, device: torch.device) -> Tensor:
    return torch.arange(start, stop, device=device) + 0.5


def _between(low: Tensor, high: Tensor, length: int) -> Tensor:
    pixels = centres(0, length, low.device)
    return (pixels >= low[:, None]) & (pixels < high[:, None])


def _stretch(low: Tensor, high: Tensor, cells: int, length: int) -> Tensor:
    """(N, length, cells) interpolation weights, which are zero outside `low` to `high`."""
    scale = cells / (high - low).clamp(min=1e-6)
    position = (centres(0, length, low.device) - low[:, None]) * scale[:, None]
    distance = position.clamp(0.5, cells - 0.5)[..., None] - centres(0, cells, low.device)
    return (1 - distance.abs()).clamp(min=0) * _between(low, high, length)[..., None]


def _neighbours(positions: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    index = (positions - 0.5).clamp(0, length - 1)
    before = index.long()
    return before, (before + 1).clamp(max=length - 1), index - before
