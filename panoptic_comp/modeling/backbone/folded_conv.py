"""Convolutions with their frozen batch norm folded in: the same parameters, in less time."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn

from panoptic_comp.ops import backends


def fold_frozen_norms(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, conv in parent.named_children():
            if (
                type(conv) is Conv2d
                and isinstance(conv.norm, FrozenBatchNorm2d)
                and conv.bias is None
            ):
                setattr(parent, name, FoldedConv2d(conv))


class FoldedConv2d(nn.Module):
    def __init__(self, conv: Conv2d) -> None:
        super().__init__()
        self.weight, self.norm, self.activation = conv.weight, conv.norm, conv.activation
        self.geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        # What `_fold` gave, and for which state of the parameters.
        self.folded: tuple[Tensor, ...] = ()
        self._folded_for: Any = None

    def train(self, mode: bool = True) -> "FoldedConv2d":
        self._folded_for = None  # weights that were changed through `.data` show no new version
        return super().train(mode)

    def forward(self, x: Tensor) -> Tensor:
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        learns = torch.is_grad_enabled() and self.weight.requires_grad
        if backends.is_traced(x):
            factor, bias = self._fold(dtype, learns)
        else:
            sources = [*self.norm._buffers.values(), *[self.weight] * (not learns)]
            state = dtype, [(t.data_ptr(), t._version) for t in sources if t is not None]
            if state != self._folded_for:
                with torch.inference_mode(False), torch.no_grad():
                    self.folded, self._folded_for = self._fold(dtype, learns), state
            factor, bias = self.folded
        x = F.conv2d(x, self.weight * factor if learns else factor, bias, *self.geometry)
        return x if self.activation is None else self.activation(x)

    def _fold(self, dtype: torch.dtype, learns: bool) -> tuple[Tensor, Tensor]:
        """The folded weights or, while they learn, only their factor; and the bias."""
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = (norm.bias - norm.running_mean * scale).to(dtype)
        if learns:
            return scale.view(-1, 1, 1, 1), bias
        weight = self.weight * scale.view(-1, 1, 1, 1)
        return weight.to(dtype, memory_format=torch.channels_last), bias
