"""Cross-entropy on enlarged logits, without ever holding them all.

Shapes: B images, C classes, (h, w) cells, s pixels to a cell's side.
"""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.ops import backends

# A CPU enlarges this many logits in one pass, to stay in its cache.
_BAND_ELEMENTS = 2**19


def upsampled_cross_entropy(logits: Tensor, targets: Tensor, ignore_value: int) -> Tensor:
    """The summed loss of (B, C, h, w) logits, enlarged bilinearly to (B, hs, ws) targets."""
    stride = targets.shape[1] // logits.shape[2]
    if stride % 2 or not (backends.is_on_host(logits) or backends.suits_triton(logits)):
        enlarged = F.interpolate(logits.contiguous(), scale_factor=stride, mode="bilinear")
        return F.cross_entropy(enlarged, targets, ignore_index=ignore_value, reduction="sum")
    # Padded, each block of s x s pixels lies between the centres of four cells.
    cells = F.pad(logits, (1,) * 4, "replicate").permute(0, 2, 3, 1).contiguous()
    pixels = F.pad(targets.where(targets != ignore_value, -1), (stride // 2,) * 4, value=-1)
    blocks = pixels.unflatten(2, (-1, stride)).unflatten(1, (-1, stride)).permute(0, 2, 4, 1, 3)
    with torch.autocast(logits.device.type, enabled=False):
        return _LossWithGradient.apply(cells, blocks)


class _LossWithGradient(torch.autograd.Function):
    """The gradient is worked out with the loss, while the enlarged logits are at hand."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor, blocks: Tensor) -> Tensor:
        if backends.suits_triton(cells):
            from panoptic_comp.ops.kernels.upsampled_loss import loss_and_gradient

            loss, gradient = loss_and_gradient(cells, blocks)
        else:
            loss, gradient = _in_bands(cells, blocks)
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0] * ctx.saved_tensors[0], None


def _in_bands(cells: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """From (B, h + 2, w + 2, C) logits and (B, s, s, h + 1, w + 1) targets."""
    (batch, stride, _, height, width), classes = blocks.shape, cells.shape[3]
    share = (torch.arange(stride, dtype=cells.dtype) + 0.5) / stride
    mix = torch.kron(*[torch.stack([1 - share, share], 1)] * 2)  # (s², 4)
    loss, gradient = cells.new_zeros(()), torch.zeros_like(cells)
    step = max(1, _BAND_ELEMENTS // (stride**2 * width * classes))
    for image, top in product(range(batch), range(0, height, step)):
        bottom = min(top + step, height)
        labels = blocks[image, :, :, top:bottom].reshape(-1, 1)
        counts = labels >= 0
        if not counts.any():
            continue
        corners = [
            (image, slice(top + dy, bottom + dy), slice(dx, width + dx))
            for dy, dx in product((0, 1), repeat=2)
        ]
        enlarged = mix @ torch.stack([cells[corner] for corner in corners]).view(4, -1)
        logs, labels = enlarged.view(-1, classes).log_softmax(1), labels.clamp(min=0)
        loss -= (logs.gather(1, labels) * counts).sum()
        # Clamped, since denormal probabilities would slow down a CPU.
        errors = logs.clamp_(min=-40).exp_().scatter_(1, labels, -1, reduce="add").mul_(counts)
        for corner, part in zip(corners, mix.T @ errors.view(stride**2, -1), strict=True):
            gradient[corner].add_(part.view(-1, width, classes))
    return loss, gradient
