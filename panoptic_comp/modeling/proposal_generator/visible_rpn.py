"""An RPN that proposes each thing from the places where it can be seen.

The stock RPN gives a thing the anchors that fit its box, whose centre often lies on whatever hides
it. This one lets the locations compete by the boxes that they predict, and favours those on the
thing's own mask. It learns from every location, and its score is the IoU that it expects.

Shapes: B images, A anchors over all the levels, G things in the fullest image.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import StandardRPNHead
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.proposal_generator.batched_rpn import BatchedRPN
from panoptic_comp.modeling.targets import NONE, Targets
from panoptic_comp.ops.boxes import box_iou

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
            conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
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
class VisibleRPN(BatchedRPN):
    """One square anchor of four strides at each location is enough."""

    separates_levels = False  # a thing may be proposed from any level

    @configurable
    def __init__(self, *, head: nn.Module, **kwargs: Any) -> None:
        """The arguments are the stock RPN's. A stock head gives way to ours, of the same widths."""
        if isinstance(head, StandardRPNHead):
            convs = [conv for conv in head.conv.modules() if isinstance(conv, nn.Conv2d)]
            widths = [convs[0].in_channels, *(conv.out_channels for conv in convs)]
            head = NormalisedRPNHead(widths, head.objectness_logits.out_channels)
        super().__init__(head=head, **kwargs)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        if not cfg.MODEL.MASK_ON:
            raise UserError("VisibleRPN learns from masks. Set MODEL.MASK_ON True.")
        return super().from_config(cfg, input_shape)

    def _losses(
        self, anchors: Tensor, logits: Tensor, deltas: Tensor, sizes: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """The quality focal loss (Li et al. 2020), and GIoU weighed by quality."""
        starts = anchors.repeat(len(logits), 1)
        boxes = self.box2box_transform.apply_deltas(deltas.flatten(0, 1), starts).view_as(deltas)
        things, ious = assign((anchors[:, :2] + anchors[:, 2:]) / 2, boxes, logits, targets)
        weights = 1 / (len(logits) * ious.sum(1, keepdim=True).clamp(_MIN_NORMALISER))
        errors = F.binary_cross_entropy_with_logits(logits, ious, reduction="none")
        focal = (weights * errors * (logits.sigmoid() - ious).square()).sum()
        taken = (things != NONE).nonzero(as_tuple=True)
        misfits = generalized_box_iou_loss(boxes[taken], targets.boxes[things[taken]])
        return focal, _BOX_LOSS_WEIGHT * ((weights * ious)[taken] * misfits).sum()


@torch.no_grad()
def assign(
    centres: Tensor, boxes: Tensor, logits: Tensor, targets: Targets
) -> tuple[Tensor, Tensor]:
    """Each (B, A): the thing that a location is to find or NONE, and the IoU that it has now or 0.

    Args:
        centres: (A, 2) x and y.
        boxes, logits: (B, A, 4) and (B, A), as predicted.
    """
    ious, count = box_iou(targets.boxes[targets.slots], boxes), len(centres)
    claims = ious**_IOU_POWER * logits.sigmoid()[:, None] ** _SCORE_POWER
    claims *= torch.where(_on_masks(centres, targets)[targets.slots], 1, _OFF_MASK)
    shares = ious.topk(min(_SUMMED_IOUS, count)).values.sum(2).round().clamp(_MIN_LOCATIONS)
    best, chosen = claims.topk(min(_MAX_LOCATIONS, count))
    is_taken = torch.arange(best.shape[2], device=best.device) < shares[..., None]
    strongest, slots = torch.zeros_like(claims).scatter_(2, chosen, best * is_taken).max(1)
    things = targets.slots.gather(1, slots).where(strongest > 0, NONE)
    return things, ious.gather(1, slots[:, None])[:, 0].where(strongest > 0, 0)


def _on_masks(centres: Tensor, targets: Targets) -> Tensor:
    """(T + 1, A) bool, for each row of the targets."""
    rows = torch.arange(len(targets.boxes), device=centres.device)
    masks = targets.crop_masks(rows[:-1], targets.boxes[:-1], _MASK_SIDE)
    masks = F.pad(masks, (1, 1, 1, 1, 0, 1))
    low, high = targets.boxes[:, None].split(2, 2)
    cells = (centres - low) / (high - low).clamp(min=1e-6) * _MASK_SIDE + 1
    xs, ys = cells.clamp(0, _MASK_SIDE + 1).long().unbind(2)
    return masks[rows[:, None], ys, xs]
