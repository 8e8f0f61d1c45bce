"""Small stacks of layers that several heads use."""

from collections.abc import Sequence
from itertools import pairwise

from fvcore.nn import weight_init
from torch import Tensor, nn


def conv_stack(widths: Sequence[int], kernel_size: int) -> nn.Sequential:
    """Convs with ReLUs, from `widths[0]` channels through the others."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        conv = nn.Conv2d(before, after, kernel_size, padding=kernel_size // 2)
        weight_init.c2_msra_fill(conv)
        layers += [conv, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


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
