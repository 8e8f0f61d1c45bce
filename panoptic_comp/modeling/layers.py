"""Small stacks of layers that several heads use."""

from collections.abc import Sequence
from itertools import pairwise

from fvcore.nn import weight_init
from torch import Tensor, nn

from panoptic_comp.modeling.fast_conv import FastConv2d


def conv_stack(widths: Sequence[int], kernel_size: int) -> nn.Sequential:
    """Convs with ReLUs, from `widths[0]` channels through the others."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        conv = FastConv2d(before, after, kernel_size, padding=kernel_size // 2)
        weight_init.c2_msra_fill(conv)
        layers += [conv, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def offset_conv(in_channels: int) -> nn.Conv2d:
    """Predicts the offsets of a 3x3 deformable conv, which start at zero."""
    conv = nn.Conv2d(in_channels, 18, 3, padding=1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


def dense_stack(widths: Sequence[int], outputs: int, output_std: float) -> nn.Sequential:
    """Dense layers with ReLUs, from `widths[0]` inputs through the others, then a linear output."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        hidden = nn.Linear(before, after)
        weight_init.c2_xavier_fill(hidden)
        layers += [hidden, nn.ReLU()]
    output = nn.Linear(widths[-1], outputs)
    nn.init.normal_(output.weight, std=output_std)
    nn.init.zeros_(output.bias)
    return nn.Sequential(*layers, output)


def flatten_cells(features: Tensor) -> Tensor:
    """(R, D, k, k) to (R, k * k * D), which is free for channels-last features."""
    return features.permute(0, 2, 3, 1).flatten(1)


def weighted_mean(features: Tensor, weights: Tensor) -> Tensor:
    """(R, D): (R, D, k, k) features over (R, k, k) weights. It fades to 0 as the weights do."""
    return (features * weights[:, None]).sum((2, 3)) / (weights.sum((1, 2))[:, None] + 1)
