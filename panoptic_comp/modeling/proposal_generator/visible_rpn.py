"""An RPN that proposes each thing from the places where it can be seen.

The stock RPN gives a thing the anchors that fit its box, whose centre often lies on whatever hides
it. This one lets the locations compete by the boxes that they predict, and favours those on the
thing's own mask. It learns from every location, and its score is the IoU that it expects.

Shapes: B images, A anchors over all the levels, N things.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances, pairwise_iou
from fvcore.nn import giou_loss
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.fast_conv import FastConv2d

# A location's claim to a thing is its box's IoU and its score to these powers. Off the thing's
# mask the claim is weakened but not void: a small thing may cover no location's centre.
_IOU_POWER, _SCORE_POWER, _OFF_MASK = 3, 0.25, 0.3
# A thing takes as many locations as the sum of its best IoUs, within these bounds.
_SUMMED_IOUS, _MIN_LOCATIONS, _MAX_LOCATIONS = 13, 2, 9
# The least that an image's losses are divided by, so that one with few things does not dominate.
_MIN_NORMALISER = 8
_BOX_LOSS_WEIGHT = 2
_MASK_SIDE = 28


class NormalisedRPNHead(nn.Module):
    def __init__(self, widths: Sequence[int], num_anchors: int) -> None:
        super().__init__()
        self.tower = nn.Sequential()
        for before, after in pairwise(widths):
            conv = FastConv2d(before, after, 3, padding=1, bias=False)
            self.tower.extend([conv, nn.GroupNorm(8, after), nn.ReLU()])
        self.quality = nn.Conv2d(widths[-1], num_anchors, 1)
        self.deltas = nn.Conv2d(widths[-1], 4 * num_anchors, 1)
        # Scores start at one in a hundred.
        for layer, bias in ((self.quality, -4.6), (self.deltas, 0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.get_parameter("bias"), bias)

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        hidden = [self.tower(level) for level in features]
        return [self.quality(x).float() for x in hidden], [self.deltas(x).float() for x in hidden]


@PROPOSAL_GENERATOR_REGISTRY.register()
class VisibleRPN(RPN):
    """One square anchor of four strides at each location is enough."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if not cfg.MODEL.MASK_ON:
            raise UserError("VisibleRPN learns from masks. Set MODEL.MASK_ON True.")
        arguments: dict[str, Any] = super().from_config(cfg, input_shape)
        channels = input_shape[cfg.MODEL.RPN.IN_FEATURES[0]].channels
        widths = [channels if width == -1 else width for width in (-1, *cfg.MODEL.RPN.CONV_DIMS)]
        head = NormalisedRPNHead(widths, arguments["anchor_generator"].num_anchors[0])
        return {**arguments, "head": head}

    def label_and_sample_anchors(
        self, anchors: list[Boxes], truth: list[Instances]
    ) -> tuple[list[Instances], None]:
        """Targets depend on the predictions, so the truth is passed on to `losses`."""
        return truth, None

    def losses(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        truth: list[Instances],
        deltas: list[Tensor],
        _: None,
    ) -> dict[str, Tensor]:
        joined = Boxes.cat(anchors)
        images = zip(torch.cat(logits, 1), torch.cat(deltas, 1), truth, strict=True)
        both = torch.stack([self._image_losses(joined, *image) for image in images]).mean(0)
        return {
            name: self.loss_weight.get(name, 1.0) * loss
            for name, loss in zip(("loss_rpn_cls", "loss_rpn_loc"), both, strict=True)
        }

    def predict_proposals(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        """As one level, since a thing may be proposed from any of them."""
        proposals: list[Instances] = super().predict_proposals(
            [Boxes.cat(anchors)], [torch.cat(logits, 1)], [torch.cat(deltas, 1)], image_sizes
        )
        return proposals

    def _image_losses(
        self, anchors: Boxes, logits: Tensor, deltas: Tensor, truth: Instances
    ) -> Tensor:
        """The quality focal loss (Li et al. 2020), and GIoU weighed by quality."""
        boxes = self.box2box_transform.apply_deltas(deltas, anchors.tensor)
        locations, things, ious = assign(anchors.get_centers(), boxes, logits, truth)
        targets = torch.zeros_like(logits).index_put_((locations,), ious)
        errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        focal = (errors * (logits.sigmoid() - targets).square()).sum()
        misfit = (ious * giou_loss(boxes[locations], truth.gt_boxes.tensor[things])).sum()
        return torch.stack([focal, _BOX_LOSS_WEIGHT * misfit]) / ious.sum().clamp(_MIN_NORMALISER)


@torch.no_grad()
def assign(
    centres: Tensor, boxes: Tensor, logits: Tensor, truth: Instances
) -> tuple[Tensor, Tensor, Tensor]:
    """The locations that are to find a thing, the thing of each, and the IoU that it has now.

    Args:
        centres: (A, 2) x and y.
        boxes, logits: (A, 4) and (A,), as predicted.
    """
    if not len(truth):
        none = logits.new_zeros(0)
        return none.long(), none.long(), none
    ious = pairwise_iou(truth.gt_boxes, Boxes(boxes))
    claims = ious**_IOU_POWER * logits.sigmoid() ** _SCORE_POWER
    claims *= torch.where(_on_masks(centres, truth), 1, _OFF_MASK)
    shares = ious.topk(min(_SUMMED_IOUS, len(boxes))).values.sum(1).round().clamp(_MIN_LOCATIONS)
    best, chosen = claims.topk(min(_MAX_LOCATIONS, len(boxes)))
    is_taken = torch.arange(best.shape[1], device=best.device) < shares[:, None]
    strongest, things = torch.zeros_like(claims).scatter_(1, chosen, best * is_taken).max(0)
    locations = strongest.nonzero()[:, 0]
    return locations, things[locations], ious[things[locations], locations]


def _on_masks(centres: Tensor, truth: Instances) -> Tensor:
    """(N, A) bool, for any of Detectron2's kinds of mask."""
    boxes = truth.gt_boxes.tensor
    masks = F.pad(truth.gt_masks.crop_and_resize(boxes, _MASK_SIDE).to(boxes.device), (1, 1, 1, 1))
    low, high = boxes[:, None].split(2, 2)
    cells = (centres - low) / (high - low).clamp(min=1e-6) * _MASK_SIDE + 1
    xs, ys = cells.clamp(0, _MASK_SIDE + 1).long().unbind(2)
    return masks[torch.arange(len(masks), device=masks.device)[:, None], ys, xs]
