"""A second look at the detections once they have masks.

Shapes: N detections, (h, w) cells of the image.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from panoptic_comp.ops.resample import paste
from panoptic_comp.structures import Evidence

_STRIDE = 4
# A mask is a duplicate if a better one of its class covers this share of it; or if it covers this
# share of that one; or, of another class, if their IoU is above this.
_COVERED, _COVERING, _RIVAL_IOU = 0.3, 0.7, 0.5
# A mask of less than a cell is taken to have this many cells of this probability.
_PRIOR_CELLS, _PRIOR_PROBABILITY = 0.2, 0.25


@dataclass(frozen=True)
class Rescoring:
    # The power of the semantic head's belief in a detection's class, inside its mask.
    semantic_weight: float = 0.0
    mask_nms: bool = False

    def __call__(self, evidence: Evidence) -> Evidence:
        with torch.autocast(evidence.scores.device.type, enabled=False):  # bf16 cannot count cells
            if weight := self.semantic_weight:
                scores = evidence.scores ** (1 - weight) * semantic_agreement(evidence) ** weight
                evidence = replace(evidence, scores=scores)
            return without_duplicates(evidence) if self.mask_nms else evidence


def semantic_agreement(evidence: Evidence) -> Tensor:
    """(N,). The semantic logits must have a channel for each thing class."""
    probabilities = evidence.semantic_logits.softmax(0)
    boxes = evidence.boxes / evidence.semantic_stride
    masks = paste((evidence.mask_logits > 0).float(), boxes, *probabilities.shape[1:])
    total = (masks * probabilities[evidence.classes]).sum((1, 2))
    return (total + _PRIOR_CELLS * _PRIOR_PROBABILITY) / (masks.sum((1, 2)) + _PRIOR_CELLS)


def without_duplicates(evidence: Evidence) -> Evidence:
    """In score order. Unlike box NMS, it keeps two things that share a box and no pixels."""
    evidence = evidence.select(evidence.scores.argsort(descending=True))
    cells = (math.ceil(length / _STRIDE) for length in evidence.input_size)
    masks = paste(evidence.mask_logits.sigmoid(), evidence.boxes / _STRIDE, *cells)
    masks = masks.flatten(1).gt_(0.5)
    shared = masks @ masks.T
    areas = shared.diagonal().clamp(min=1)
    covered = shared / areas[:, None]
    repeats = torch.where(
        evidence.classes[:, None] == evidence.classes,
        (covered > _COVERED) | (covered.T > _COVERING),
        shared > _RIVAL_IOU * (areas[:, None] + areas - shared),
    )
    is_kept = np.zeros(len(areas), dtype=bool)
    for row, repeated in enumerate(repeats.cpu().numpy()):
        is_kept[row] = not repeated[is_kept].any()
    return evidence.select(torch.from_numpy(is_kept).to(areas.device))
