"""Boxes as x0, y0, x1, y1, with any leading dimensions."""

import torch
from torch import Tensor


def box_areas(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """(..., N, M) from (..., N, 4) and (..., M, 4). Empty boxes overlap nothing."""
    a, b = first[..., :, None, :], second[..., None, :, :]
    sides = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp_(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (box_areas(a) + box_areas(b) - shared).clamp_(min=1e-12)


def clip_boxes(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Keep (..., 4) boxes within images of (..., 2) heights and widths. NaN becomes 0."""
    limits = torch.cat([sizes.flip(-1)] * 2, -1)
    return boxes.nan_to_num(0).clamp(min=0).minimum(limits)


def is_larger(boxes: Tensor, side: float = 0) -> Tensor:
    """Whether both sides of each box are above `side`."""
    return (boxes[..., 2:] - boxes[..., :2] > side).all(-1)
