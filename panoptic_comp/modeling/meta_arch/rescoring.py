"""A second look at the detections once they have masks.

Shapes: B images, N detections, m cells a side of a mask, C classes of (h, w) cells.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from panoptic_comp.modeling.rois import Detections, take_rows
from panoptic_comp.ops.nms import survivors
from panoptic_comp.ops.resample import centres, paste
from panoptic_comp.structures import Size

_STRIDE = 4
# A visible mask is a duplicate if a better one of its class covers the first share of it, or if it
# covers the second share of that one. Masks of two classes are duplicates above the IoU.
_COVERED, _COVERING, _RIVAL_IOU = 0.3, 0.7, 0.5
# Uncut masks overlap wherever one thing hides another, so only those above this IoU are duplicates.
_UNCUT_IOU = 0.75
# A mask of less than a cell is taken to have this many cells of this probability.
_PRIOR_CELLS, _PRIOR_PROBABILITY = 0.2, 0.25


@dataclass(frozen=True)
class Rescoring:
    # The power of the semantic head's belief in a detection's class, inside its mask.
    semantic_weight: float = 0.0
    mask_nms: bool = False
    # Whether the masks take in the things' hidden parts.
    uncut_masks: bool = False

    def __call__(
        self, found: Detections, mask_logits: Tensor, semantic: Tensor | None, padded_size: Size
    ) -> tuple[Detections, Tensor]:
        """After mask NMS the detections are in order of score, and duplicates are padding."""
        with torch.autocast(found.scores.device.type, enabled=False):  # bf16 cannot count cells
            if (weight := self.semantic_weight) and semantic is not None:
                stride = padded_size[0] // semantic.shape[2]
                agreement = semantic_agreement(found, mask_logits, semantic, stride)
                found = found._replace(scores=found.scores ** (1 - weight) * agreement**weight)
            if self.mask_nms:
                found, mask_logits = _by_score(found, mask_logits)
                is_kept = survivors(self._duplicates(found, mask_logits, padded_size))
                return _by_score(found._replace(scores=found.scores * is_kept), mask_logits)
            return found, mask_logits

    def _duplicates(self, found: Detections, mask_logits: Tensor, size: Size) -> Tensor:
        """(B, N, N): whether the column's mask repeats the row's.

        Unlike box NMS, this tells apart two things that share a box and no pixels.
        """
        ys, xs = (centres(0, (length + _STRIDE - 1) // _STRIDE, found.boxes) for length in size)
        masks = (
            (paste(mask_logits.sigmoid(), found.boxes / _STRIDE, ys, xs) > 0.5).flatten(2).float()
        )
        shared, areas = masks @ masks.mT, masks.sum(2).clamp(min=1)
        union = areas[:, :, None] + areas[:, None] - shared
        if self.uncut_masks:
            return shared > _UNCUT_IOU * union
        is_namesake = found.classes[:, :, None] == found.classes[:, None]
        is_part = (shared > _COVERED * areas[:, None]) | (shared > _COVERING * areas[:, :, None])
        return (is_namesake & is_part) | (shared > _RIVAL_IOU * union)


def semantic_agreement(
    found: Detections, mask_logits: Tensor, semantic: Tensor, stride: int
) -> Tensor:
    """(B, N): the mean probability of each detection's class inside its mask."""
    ys, xs = (centres(0, length, semantic) for length in semantic.shape[2:])
    masks = paste((mask_logits > 0).float(), found.boxes / stride, ys, xs)
    total = (masks * take_rows(semantic.softmax(1), found.classes)).sum((2, 3))
    return (total + _PRIOR_CELLS * _PRIOR_PROBABILITY) / (masks.sum((2, 3)) + _PRIOR_CELLS)


def _by_score(found: Detections, mask_logits: Tensor) -> tuple[Detections, Tensor]:
    order = found.scores.topk(found.scores.shape[1]).indices
    return Detections(*(take_rows(part, order) for part in found)), take_rows(mask_logits, order)
