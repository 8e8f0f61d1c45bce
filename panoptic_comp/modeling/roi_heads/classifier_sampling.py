"""The RoIs that train the compositional classifier (Sarkaar 2020, 4.3 and 4.10)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

_MATCH_IOU = 0.5
# Background is drawn from this many times as many of the RPN's most confident misses.
_POOL_FACTOR = 3


class ClassifierRoIs(NamedTuple):
    boxes: Boxes  # foreground first
    matches: Tensor  # the instance that each foreground RoI shows


@dataclass(frozen=True)
class ClassifierSampler:
    repeats: int = 4
    matched_proposals: bool = False
    background_per_foreground: int = 4
    max_rois: int = 512

    def __call__(self, proposals: Instances, truth: Instances) -> ClassifierRoIs:
        """Ground-truth boxes as foreground, and confident proposals that miss as background."""
        order = proposals.objectness_logits.argsort(descending=True)
        candidates: Tensor = proposals.proposal_boxes.tensor[order]
        device = candidates.device
        # The row of zeros gives every proposal a best overlap, even in an image with no things.
        ious = pairwise_iou(truth.gt_boxes, Boxes(candidates))
        best_iou, nearest = torch.cat([ious, ious.new_zeros(1, len(candidates))]).max(0)
        is_match = best_iou >= _MATCH_IOU

        # Shuffled copies, one after the other, so that trimming takes repeats before instances.
        copies = [torch.randperm(len(truth), device=device) for _ in range(self.repeats)]
        matches = torch.cat(copies)
        foreground = truth.gt_boxes.tensor[matches]
        if self.matched_proposals:
            hits = _shuffled(is_match.nonzero()[:, 0])
            matches = torch.cat([matches, nearest[hits]])
            foreground = torch.cat([foreground, candidates[hits]])
        count = min(len(matches), self.max_rois // (1 + self.background_per_foreground))

        # An image with no things gives as much background as an image with one.
        wanted = self.background_per_foreground * (count or self.repeats)
        pool = candidates[~is_match][: _POOL_FACTOR * wanted]
        boxes = torch.cat([foreground[:count], _shuffled(pool)[:wanted]])
        return ClassifierRoIs(Boxes(boxes[: self.max_rois]), matches[:count])


def _shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), device=rows.device)]
