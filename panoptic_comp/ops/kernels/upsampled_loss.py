"""Cross-entropy on enlarged logits with its gradient, in one pass.

Shapes: B images, C classes, (h, w) cells, s pixels to a cell's side.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from panoptic_comp.ops.kernels import launch


def loss_and_gradient(cells: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
    """From (B, h + 2, w + 2, C) logits and (B, s, s, h + 1, w + 1) targets, with -1 for void."""
    (_, stride, _, height, width), classes = blocks.shape, cells.shape[3]
    targets = blocks.permute(0, 3, 4, 1, 2).contiguous()
    losses, gradient = cells.new_empty(targets.shape[:3]), torch.zeros_like(cells)
    block = triton.next_power_of_2(classes)
    launch(
        _score_block,
        losses.numel(),
        *(cells, targets, losses, gradient, height, width),
        STRIDE=stride,
        CLASSES=classes,
        BLOCK=block,
        num_warps=min(max(1, block // 256), 8),
    )
    return losses.sum(), gradient


@triton.jit(do_not_specialize=["height", "width"])
def _score_block(
    cells: tl.tensor,
    targets: tl.tensor,
    losses: tl.tensor,
    gradient: tl.tensor,
    height: int,
    width: int,
    STRIDE: tl.constexpr,
    CLASSES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program takes the s x s pixels that lie between the centres of four cells."""
    index = tl.program_id(0).to(tl.int64)
    row = index // (height * width) * (height + 1) + index // width % height
    label = tl.arange(0, BLOCK)
    is_class = label < CLASSES
    upper = (row * (width + 1) + index % width) * CLASSES + label
    lower = upper + (width + 1) * CLASSES
    a, b = tl.load(cells + upper, is_class, 0), tl.load(cells + upper + CLASSES, is_class, 0)
    c, d = tl.load(cells + lower, is_class, 0), tl.load(cells + lower + CLASSES, is_class, 0)
    to_a, to_b, to_c, to_d = tl.zeros_like(a), tl.zeros_like(a), tl.zeros_like(a), tl.zeros_like(a)
    loss = tl.zeros_like(a)
    for pixel in range(STRIDE * STRIDE):
        target = tl.load(targets + index * (STRIDE * STRIDE) + pixel)
        if target >= 0:
            down, across = (pixel // STRIDE + 0.5) / STRIDE, (pixel % STRIDE + 0.5) / STRIDE
            logits = (a + (b - a) * across) * (1 - down) + (c + (d - c) * across) * down
            logits = tl.where(is_class, logits, float("-inf"))
            logits -= tl.max(logits)
            odds = tl.exp(logits)
            total = tl.sum(odds)
            loss += tl.where(label == target, tl.log(total) - logits, 0.0)
            error = odds / total - (label == target).to(tl.float32)
            to_a += error * ((1 - down) * (1 - across))
            to_b += error * ((1 - down) * across)
            to_c += error * (down * (1 - across))
            to_d += error * (down * across)
    tl.store(losses + index, tl.sum(loss))
    tl.atomic_add(gradient + upper, to_a, is_class, sem="relaxed")
    tl.atomic_add(gradient + upper + CLASSES, to_b, is_class, sem="relaxed")
    tl.atomic_add(gradient + lower, to_c, is_class, sem="relaxed")
    tl.atomic_add(gradient + lower + CLASSES, to_d, is_class, sem="relaxed")
