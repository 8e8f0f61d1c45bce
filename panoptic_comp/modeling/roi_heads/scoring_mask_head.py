"""A mask head that also says how good its masks are, after Mask Scoring R-CNN (Huang et al. 2019).

Among crowded things a confident box often holds a mask of two of them, or of half of one.

Shapes: R RoIs, D channels, k cells a side in, m = 2k out.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_MASK_HEAD_REGISTRY
from torch import Tensor

from panoptic_comp.modeling.layers import dense_stack, weighted_mean
from panoptic_comp.modeling.losses import binary_cross_entropy
from panoptic_comp.modeling.roi_heads.mask_head import SubjectAttentionMaskHead
from panoptic_comp.modeling.rois import RoIs
from panoptic_comp.ops.boxes import box_areas

# The IoU is predicted from pooled features, and from the mask at this resolution.
_SMALL_MASK_SIDE = 7
_QUALITY_DIMS = 256, 256
_QUALITY_LOSS_WEIGHT = 0.5


@ROI_MASK_HEAD_REGISTRY.register()
class ScoringMaskHead(SubjectAttentionMaskHead):
    """A detection's score becomes the geometric mean of its own and its mask's expected IoU."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, **kwargs: Any) -> None:
        super().__init__(input_shape, **kwargs)
        inputs = 2 * self.deconv.in_channels + input_shape.channels + _SMALL_MASK_SIDE**2 + 3
        self.quality = dense_stack([inputs, *_QUALITY_DIMS], 1, output_std=0.01)

    def predict(
        self, x: Tensor, boxes: Tensor, classes: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        logits, _, quality = self._outputs(x, boxes, classes)
        return logits, (scores * quality.sigmoid()).sqrt()

    def losses(self, x: Tensor, things: RoIs) -> dict[str, Tensor]:
        logits, attention, quality = self._outputs(x, things.boxes, things.classes)
        masks = things.true_masks(logits.shape[1])
        losses = self._attention_losses(logits, attention, masks)
        losses["loss_mask_dice"] = self.loss_weight * _dice_loss(logits.sigmoid(), masks)
        ious = true_ious(logits > 0, masks, things)
        losses["loss_mask_quality"] = _QUALITY_LOSS_WEIGHT * binary_cross_entropy(quality, ious)
        return losses

    def _outputs(self, x: Tensor, boxes: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(R, m, m) logits of the mask and of its attention, and (R,) logits of its IoU."""
        hidden = self._hidden(x)
        logits, attention = self._attended(hidden, x, classes)
        mask = logits.detach().sigmoid()
        inside = F.avg_pool2d(mask[:, None], 2)[:, 0]
        confidence, sharpness = confidence_and_sharpness(mask)
        size = box_areas(boxes).clamp(min=1).log()
        # The three numbers at the end are scaled to about ±1.
        inputs = [
            weighted_mean(hidden, inside),
            weighted_mean(hidden, 1 - inside),
            weighted_mean(x, inside),
            F.adaptive_avg_pool2d(mask[:, None], _SMALL_MASK_SIDE).flatten(1),
            torch.stack([4 * confidence - 3, 4 * sharpness - 2, size / 4 - 2], 1),
        ]
        return logits, attention, self.quality(torch.cat(inputs, 1))[:, 0].float()


def true_ious(predicted: Tensor, masks: Tensor, things: RoIs) -> Tensor:
    """(R,): the IoU of (R, m, m) masks with the whole true ones, which may reach past the RoI."""
    own = things.targets.crop_masks(things.things, things.true_boxes, masks.shape[1])
    scales = box_areas(things.true_boxes) / box_areas(things.boxes).clamp(min=1e-6)
    whole = (own.float().mean((1, 2)) * scales).maximum(masks.mean((1, 2)))
    shared = (predicted * masks).mean((1, 2))
    return shared / (predicted.float().mean((1, 2)) + whole - shared).clamp(min=1e-6)


def confidence_and_sharpness(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Each (...,) from (..., m, m) probabilities, between 0 and 1."""

    def area(weights: Tensor) -> Tensor:
        return weights.sum((-2, -1))

    confidence = area(masks * (masks > 0.5)) / (area(masks > 0.5) + 1)
    return confidence, area(masks > 0.7) / (area(masks > 0.3) + 1)


def soft_dice(probabilities: Tensor, masks: Tensor) -> Tensor:
    """(R,) from two (R, m, m)."""
    return (2 * (probabilities * masks).sum((1, 2)) + 1) / ((probabilities + masks).sum((1, 2)) + 1)


def _dice_loss(probabilities: Tensor, masks: Tensor) -> Tensor:
    """Unlike cross-entropy, it minds a thing that fills little of its box as much as any other."""
    dice = soft_dice(probabilities, masks)
    return (1 - dice).sum() / max(len(dice), 1)
