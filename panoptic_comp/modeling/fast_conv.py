"""Detectron2's convolutions, with the same parameters and results, in less time."""

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn

from panoptic_comp.ops.winograd import winograd_conv

# With fewer channels, or fewer pixels for each, Winograd's transforms cost more than they save.
_MIN_CHANNELS = 128
_MIN_PIXELS_PER_CHANNEL = 8


def use_fast_convs(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is Conv2d:
            # In place: Detectron2's FPN and heads also keep their convs in plain lists.
            module.__class__ = FastConv2d


class FastConv2d(Conv2d):
    """Folds a frozen batch norm into the weights. On a CPU it works channels last."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, norm = self.weight, self.bias, self.norm
        if isinstance(norm, FrozenBatchNorm2d) and bias is None:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
            norm = None
        if x.is_cpu:
            x = x.contiguous(memory_format=torch.channels_last)
        if self._suits_winograd(x):
            x = winograd_conv(x, weight, bias)
        else:
            x = F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        x = x if norm is None else norm(x)
        if isinstance(self.activation, nn.ReLU):
            return x.relu_()
        return x if self.activation is None else self.activation(x)

    def _suits_winograd(self, x: Tensor) -> bool:
        is_plain = self.stride == self.padding == self.dilation == (1, 1) and self.groups == 1
        return (
            self.kernel_size == (3, 3)
            and is_plain
            and x.is_cpu
            and not torch.is_autocast_enabled("cpu")  # bf16 is too coarse for it
            and min(self.in_channels, self.out_channels) >= _MIN_CHANNELS
            and x.numel() >= _MIN_PIXELS_PER_CHANNEL * self.in_channels**2
        )
