"""Greedy suppression with results of a fixed shape.

Shapes: B images, N candidates.
"""

import torch
from torch import Tensor
from torchvision.ops import nms as torchvision_nms

from panoptic_comp.ops import backends


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int) -> Tensor:
    """Non-maximum suppression within each group.

    Args:
        boxes: (B, N, 4).
        scores: (B, N). Candidates that score minus infinity are never kept.
        groups: (N,) integers.

    Returns:
        (B, limit): the survivors' indices, best first, padded with -1.
    """
    if backends.suits_triton(boxes):
        from panoptic_comp.ops.kernels.nms import nms as kernel

        return kernel(boxes, scores, groups, threshold, limit)
    if backends.is_on_host(boxes):
        return _one_by_one(boxes, scores, groups, threshold, limit)
    return torch.ops.panoptic_comp.nms(boxes, scores, groups, threshold, limit)


def survivors(suppresses: Tensor) -> Tensor:
    """(B, N) bool: the candidates that no earlier survivor suppresses.

    Args:
        suppresses: (B, N, N) bool, with candidates in order of score: whether the row would
            suppress the column.
    """
    # Each round settles at least one more candidate, and then the result no longer changes.
    conflicts = suppresses.float().triu(1)
    kept = ones = torch.ones_like(conflicts[:, :1])
    for _ in range(conflicts.shape[1]):
        previous, kept = kept, (ones - kept @ conflicts).relu()
        if backends.is_on_host(kept) and kept.equal(previous):
            break
    return kept[:, 0] > 0


def _one_by_one(
    boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int
) -> Tensor:
    kept = groups.new_full((len(boxes), limit), -1)
    for image, (own_boxes, own_scores) in enumerate(zip(boxes, scores, strict=True)):
        rows = (own_scores > -torch.inf).nonzero()[:, 0]
        rows = rows[groups[rows].argsort(stable=True)]
        sizes = groups[rows].unique_consecutive(return_counts=True)[1].tolist()
        found = [
            part[torchvision_nms(own_boxes[part], own_scores[part], threshold)]
            for part in rows.split(sizes)
        ]
        rows = torch.cat([rows[:0], *found]).sort().values
        rows = rows[own_scores[rows].argsort(descending=True, stable=True)[:limit]]
        kept[image, : len(rows)] = rows
    return kept


# As one operator of a known shape, it can be traced and exported.
torch.library.custom_op("panoptic_comp::nms", _one_by_one, mutates_args=()).register_fake(
    lambda boxes, scores, groups, threshold, limit: groups.new_empty(boxes.shape[0], limit)
)
