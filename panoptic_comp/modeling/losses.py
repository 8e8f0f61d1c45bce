"""Losses that are 0, and still reach every parameter, when there is nothing to learn from."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

_IOU_LOSSES = {
    "giou": ops.generalized_box_iou_loss,
    "diou": ops.distance_box_iou_loss,
    "ciou": ops.complete_box_iou_loss,
}


def cross_entropy(logits: Tensor, targets: Tensor, ignore_value: int = -1) -> Tensor:
    total = F.cross_entropy(logits.float(), targets, ignore_index=ignore_value, reduction="sum")
    return total / (targets != ignore_value).sum().clamp(min=1)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    total = F.binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="sum")
    return total / max(targets.numel(), 1)


def summed_box_loss(owner: Any, deltas: Tensor, boxes: Tensor, true_boxes: Tensor) -> Tensor:
    """Of (N, 4) deltas, by the settings of their `owner`: an RPN or a box predictor."""
    transform, kind = owner.box2box_transform, owner.box_reg_loss_type
    if not len(deltas):
        return deltas.float().sum()
    if kind == "smooth_l1":
        wanted = transform.get_deltas(boxes, true_boxes)
        return F.smooth_l1_loss(deltas.float(), wanted, reduction="sum", beta=owner.smooth_l1_beta)
    return _IOU_LOSSES[kind](transform.apply_deltas(deltas, boxes), true_boxes, reduction="sum")
