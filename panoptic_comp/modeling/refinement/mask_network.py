"""A small U-Net that corrects a mask within its window.

Shapes: R windows, D channels of k cells a side. Fine, middle and coarse have k of 56, 28 and 14.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, dense_stack

FINE, MIDDLE, COARSE = 56, 28, 14
_WIDTHS = 16, 48, 96


class _Residual(nn.Conv2d):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__(width, width, 3, padding=dilation, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input.relu())


class MaskNetwork(nn.Module):
    def __init__(self, fine: int, middle: int, coarse: int, context: int) -> None:
        """The arguments are the channels of its four inputs."""
        super().__init__()
        thin, medium, wide = _WIDTHS
        self.summary_width = 2 * wide + medium
        self.fine_in = conv_stack([fine, thin], kernel_size=3)
        self.middle_in = nn.Conv2d(middle, medium, 3, padding=1)
        self.coarse_in = nn.Conv2d(coarse, wide, 1)
        self.to_middle = nn.Conv2d(thin, medium, 2, stride=2)
        self.to_coarse = nn.Conv2d(medium, wide, 2, stride=2)
        self.down, self.up, self.last = _Residual(medium), _Residual(medium), _Residual(thin)
        self.before, self.after = _Residual(wide), _Residual(wide, dilation=2)
        self.subject = dense_stack([2 * wide + context, 2 * wide], 2 * wide, output_std=0.01)
        self.from_coarse = nn.ConvTranspose2d(wide, medium, 2, stride=2)
        self.from_middle = nn.Conv2d(medium, thin, 1)
        self.filter = dense_stack([2 * wide + context, wide], thin, output_std=0.001)

    def forward(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, context: Tensor, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the first pass's (R, 56, 56) logits: new ones, and (R, summary_width) features."""
        fine = self.fine_in(_channels_last(fine))
        middle = self.down(self.to_middle(fine) + self.middle_in(_channels_last(middle)))
        coarse = self.before(self.to_coarse(middle.relu()) + self.coarse_in(coarse))
        # What lies in the mask and what lies around it decide which features count as the subject.
        subject = torch.cat([_inside_and_outside(coarse, logits), context], 1)
        scale, shift = self.subject(subject)[..., None, None].chunk(2, 1)
        coarse = self.after(coarse * (1 + scale) + shift).relu()
        middle = self.up(middle + self.from_coarse(coarse)).relu()
        enlarged = F.interpolate(self.from_middle(middle), scale_factor=2, mode="bilinear")
        fine = self.last(fine + enlarged)
        logits = logits + (_cells(fine) @ self.filter(subject)[..., None]).view_as(logits)
        outline = F.avg_pool2d((-logits.detach().abs()).exp()[:, None], FINE // MIDDLE)
        summary = _inside_and_outside(coarse, logits), _means(middle, outline)
        return logits, torch.cat(summary, 1)


def _inside_and_outside(coarse: Tensor, logits: Tensor) -> Tensor:
    inside = F.avg_pool2d(logits.detach().sigmoid()[:, None], FINE // COARSE)
    return _means(coarse, torch.cat([inside, 1 - inside], 1))


def _means(features: Tensor, weights: Tensor) -> Tensor:
    """(R, n * D): (R, D, k, k) features over each of (R, n, k, k) weights."""
    weights = weights.flatten(2)
    return (weights / (weights.sum(2, keepdim=True) + 1) @ _cells(features)).flatten(1)


def _cells(features: Tensor) -> Tensor:
    """(R, k * k, D). Products on it keep gradients channels-last, which a CPU's convs want."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)
