"""A second opinion on each detection's class, from a ViT's own tokens.

A pretrained ViT tells rare classes apart better than heads that have seen a few dozen of each.

Shapes: B images, N detections, R regions, K thing classes, m cells a side of a mask.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.pooler import masked_means
from panoptic_comp.modeling.rois import Detections, regions_of
from panoptic_comp.modeling.targets import Targets

TOKEN_STRIDE = 16
_MASK_SIDE = 28


class LinearProbe(nn.Module):
    """A linear classifier of the mean token within a mask."""

    def __init__(self, channels: int, num_classes: int, power: float) -> None:
        """A score is multiplied by the probability of its class to this `power`."""
        super().__init__()
        self.power = power
        self.classifier = nn.Conv2d(channels, num_classes, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, found: Detections, mask_logits: Tensor) -> Detections:
        logits = self._logits(tokens, regions_of(found.boxes), mask_logits.flatten(0, 1).sigmoid())
        own = F.log_softmax(logits, 1).gather(1, found.classes.view(-1, 1)).view_as(found.scores)
        return found._replace(scores=found.scores * (self.power * own).exp())

    def loss(self, tokens: Tensor, targets: Targets) -> Tensor:
        """On the true things. The empty last row is there, and ignored, so that there is one."""
        things = torch.arange(len(targets.boxes), device=tokens.device)
        masks = F.pad(masks_in_own_boxes(targets), (0, 0, 0, 0, 0, 1))
        logits = self._logits(tokens.detach(), targets.regions(things), masks)
        return cross_entropy(logits, F.pad(targets.classes[:-1], (0, 1), value=-1))

    def _logits(self, tokens: Tensor, regions: Tensor, masks: Tensor) -> Tensor:
        # Both steps are linear, and there are far fewer classes than channels to pool.
        return masked_means([self.classifier(tokens)], (TOKEN_STRIDE,), regions, masks)


def masks_in_own_boxes(targets: Targets) -> Tensor:
    """(T, m, m) floats: every thing's mask, over its own box."""
    things = torch.arange(len(targets.boxes) - 1, device=targets.boxes.device)
    return targets.crop_masks(things, targets.boxes[:-1], _MASK_SIDE).float()
