"""A 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3), for CPUs.

Shapes: B images, I input and O output channels, (H, W) pixels, T tiles of 4x4 outputs.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# The transforms for the points 0, ±1, ±2 and infinity (Lavin and Gray 2016).
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_FILTER = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
# Tiles in one pass: enough for a fast matmul, and few enough to stay in the cache.
_TILES = 160


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.conv2d(x, weight, bias, padding=1)`, channels last, to about 1e-5 of its scale in fp32."""
    out = _Convolution.apply(x, weight)
    return out if bias is None else out.add_(bias[:, None, None])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), (grad,) = ctx.saved_tensors, grads
        wants_x, wants_weight = ctx.needs_input_grad
        return (
            _convolve(grad, weight.flip(2, 3).transpose(0, 1)) if wants_x else None,
            _weight_gradient(x, grad) if wants_weight else None,
        )


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    (batch, inputs, height, width), outputs = x.shape, len(weight)
    into, out_of, of_filter = (_in_2d(x, matrix) for matrix in (_INPUT, _OUTPUT, _FILTER))
    filters = (of_filter @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, inputs, outputs)
    out = torch.empty(
        (batch, outputs, height, width), dtype=x.dtype, memory_format=torch.channels_last
    )
    for images, rows in _bands(x):
        band = out[images, :, rows].permute(0, 2, 3, 1)
        products = (into @ _tiles(x, images, rows, halo=1)).view(36, -1, inputs) @ filters
        tiles = (out_of @ products.view(36, -1)).view(
            4, 4, len(band), -1, (width + 3) // 4, outputs
        )
        pixels = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
        band.copy_(pixels[:, : band.shape[1], :width])
    return out


def _weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    inputs, outputs = x.shape[1], grad.shape[1]
    into, out_of, of_filter = (_in_2d(x, matrix) for matrix in (_INPUT, _OUTPUT, _FILTER))
    total = x.new_zeros(36, outputs, inputs)
    for images, rows in _bands(x):
        total.baddbmm_(
            (out_of.T @ _tiles(grad, images, rows, halo=0)).view(36, -1, outputs).transpose(1, 2),
            (into @ _tiles(x, images, rows, halo=1)).view(36, -1, inputs),
        )
    return (total.view(36, -1).T @ of_filter).view(outputs, inputs, 3, 3)


def _bands(x: Tensor) -> Iterator[tuple[slice, slice]]:
    """A few rows of one image, or several whole images."""
    batch, _, height, width = x.shape
    rows = 4 * max(1, _TILES // math.ceil(width / 4))
    images = max(1, rows // height)
    for first in range(0, batch, images):
        for top in range(0, height, rows):
            yield slice(first, first + images), slice(top, min(top + rows, height))


def _tiles(x: Tensor, images: slice, rows: slice, halo: int) -> Tensor:
    """(side², T * channels): each tile's pixels with `halo` more around, and zeros off the map."""
    (height, width), side = x.shape[2:], 4 + 2 * halo
    top, bottom = rows.start - halo, rows.stop + -rows.stop % 4 + halo
    padding = 0, 0, halo, -width % 4 + halo, max(-top, 0), max(bottom - height, 0)
    band = F.pad(x[images, :, max(top, 0) : bottom].permute(0, 2, 3, 1), padding)
    return band.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3).reshape(side**2, -1)


def _in_2d(like: Tensor, matrix: object) -> Tensor:
    return torch.kron(like.new_tensor(matrix), like.new_tensor(matrix))
