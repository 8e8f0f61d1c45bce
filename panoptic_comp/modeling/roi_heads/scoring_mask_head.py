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
from detectron2.structures import Boxes, Instances
from torch import Tensor

from panoptic_comp.modeling.layers import dense_stack, weighted_mean
from panoptic_comp.modeling.losses import binary_cross_entropy, mask_targets
from panoptic_comp.modeling.roi_heads.mask_head import SubjectAttentionMaskHead, attend, of_classes

_SKETCH_SIDE = 7
_QUALITY_DIMS = 256, 256
_QUALITY_LOSS_WEIGHT = 0.5


@ROI_MASK_HEAD_REGISTRY.register()
class ScoringMaskHead(SubjectAttentionMaskHead):
    """A detection's score becomes the geometric mean of its own and its mask's expected IoU."""

    @configurable
    def __init__(self, input_shape: ShapeSpec, **kwargs: Any) -> None:
        super().__init__(input_shape, **kwargs)
        clues = 2 * self.deconv.in_channels + input_shape.channels + _SKETCH_SIDE**2 + 3
        self.quality = dense_stack([clues, *_QUALITY_DIMS], 1, output_std=0.01)

    def forward(self, x: Tensor, instances: list[Instances]) -> dict[str, Tensor] | list[Instances]:
        if self.training:
            return self._losses(x, instances)
        for image, logits in zip(instances, self.rescore(x, instances), strict=True):
            image.pred_masks = logits.sigmoid()[:, None]
        return instances

    def rescore(self, x: Tensor, found: list[Instances]) -> list[Tensor]:
        """Change the detections' scores, and give each image's (N, m, m) mask logits."""
        boxes = Boxes.cat([image.pred_boxes for image in found])
        logits, _, quality = self._predict(x, boxes, torch.cat([i.pred_classes for i in found]))
        counts = [len(image) for image in found]
        for image, ious in zip(found, quality.sigmoid().split(counts), strict=True):
            if image.has("scores"):  # boxes that a caller gives need none
                image.scores = (image.scores * ious).sqrt()
        return list(logits.split(counts))

    def _predict(self, x: Tensor, boxes: Boxes, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(R, m, m) logits of the mask and of its attention, and (R,) logits of its IoU."""
        hidden, attention = self._hidden(x), self.attention(x)[:, 0]
        logits = attend(of_classes(self._plain_logits(hidden), classes), attention)
        mask = logits.detach().sigmoid()
        inside = F.avg_pool2d(mask[:, None], 2)[:, 0]

        def area(weights: Tensor) -> Tensor:
            return weights.sum((1, 2))

        sureness = area(mask * (mask > 0.5)) / (area(mask > 0.5) + 1)
        crispness = area(mask > 0.7) / (area(mask > 0.3) + 1)
        size = boxes.area().clamp(min=1).log()
        clues = [
            weighted_mean(hidden, inside),
            weighted_mean(hidden, 1 - inside),
            weighted_mean(x, inside),
            F.adaptive_avg_pool2d(mask[:, None], _SKETCH_SIDE).flatten(1),
            torch.stack([4 * sureness - 3, 4 * crispness - 2, size / 4 - 2], 1),  # each about ±1
        ]
        return logits, attention, self.quality(torch.cat(clues, 1))[:, 0].float()

    def _losses(self, x: Tensor, things: list[Instances]) -> dict[str, Tensor]:
        boxes = Boxes.cat([image.proposal_boxes for image in things])
        classes = torch.cat([image.gt_classes for image in things])
        logits, attention, quality = self._predict(x, boxes, classes)
        masks = mask_targets(things, logits.shape[1])
        losses = self._attention_losses(logits, attention, masks)
        losses["loss_mask_dice"] = self.loss_weight * _dice_loss(logits.sigmoid(), masks)
        ious = true_ious(logits > 0, masks, things)
        losses["loss_mask_quality"] = _QUALITY_LOSS_WEIGHT * binary_cross_entropy(quality, ious)
        return losses


def true_ious(predicted: Tensor, masks: Tensor, things: list[Instances]) -> Tensor:
    """(R,): the IoU of (R, m, m) masks with the whole true ones, which may reach past the RoI."""
    filled = mask_targets(things, masks.shape[1], "gt_boxes").mean((1, 2))
    scales = [i.gt_boxes.area() / i.proposal_boxes.area().clamp(min=1e-6) for i in things if len(i)]
    whole = (filled * torch.cat([filled[:0], *scales])).maximum(masks.mean((1, 2)))
    shared = (predicted * masks).mean((1, 2))
    return shared / (predicted.float().mean((1, 2)) + whole - shared).clamp(min=1e-6)


def _dice_loss(probabilities: Tensor, masks: Tensor) -> Tensor:
    """Unlike cross-entropy, it minds a thing that fills little of its box as much as any other."""
    dice = (2 * (probabilities * masks).sum((1, 2)) + 1) / ((probabilities + masks).sum((1, 2)) + 1)
    return (1 - dice).sum() / max(len(dice), 1)
