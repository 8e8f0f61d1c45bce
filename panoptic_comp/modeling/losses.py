"""Mean losses that are 0, and still reach every parameter, when there is nothing to learn from."""

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor


def cross_entropy(logits: Tensor, targets: Tensor, ignore_value: int = -1) -> Tensor:
    total = F.cross_entropy(logits.float(), targets, ignore_index=ignore_value, reduction="sum")
    return total / (targets != ignore_value).sum().clamp(min=1)


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    total = F.binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="sum")
    return total / max(targets.numel(), 1)


def mask_targets(things: list[Instances], side: int, boxes: str = "proposal_boxes") -> Tensor:
    """(R, side, side) floats: the true masks of all the images' RoIs, within those `boxes`."""
    device = things[0].gt_classes.device
    crops = [
        image.gt_masks.crop_and_resize(image.get(boxes).tensor, side).to(device)
        for image in things
        if len(image)  # or it has no masks at all
    ]
    return torch.cat(crops).float() if crops else torch.zeros(0, side, side, device=device)
