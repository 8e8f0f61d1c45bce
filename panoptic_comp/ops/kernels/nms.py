"""Exact greedy NMS that stops at its limit, and never leaves the device."""

import triton
import triton.language as tl
from torch import Tensor

from panoptic_comp.ops.kernels import launch

_BLOCK = 64


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, limit: int) -> Tensor:
    """As `ops.nms.nms`."""
    scores, order = scores.contiguous().sort(dim=1, descending=True, stable=True)
    kept = order.new_full((len(boxes), limit), -1)
    # The corners and groups of the survivors so far, and after them of the block in hand.
    fields = boxes.new_zeros(len(boxes), 5, limit + _BLOCK)
    arguments = boxes.contiguous(), groups, scores, order, kept, fields, threshold
    launch(_suppress, len(boxes), *arguments, order.shape[1], limit, BLOCK=_BLOCK, num_warps=8)
    return kept


@triton.jit
def _conflicts(first: tl.tensor, second: tl.tensor, step: int, threshold: float) -> tl.tensor:
    """Whether boxes are of one group and overlap too much.

    `first` and `second` point at the x0 of some boxes. Their y0, x1, y1 and group follow, each
    `step` further on.
    """
    ax0, bx0 = tl.load(first)[:, None], tl.load(second)[None, :]
    ay0, by0 = tl.load(first + step)[:, None], tl.load(second + step)[None, :]
    ax1, bx1 = tl.load(first + 2 * step)[:, None], tl.load(second + 2 * step)[None, :]
    ay1, by1 = tl.load(first + 3 * step)[:, None], tl.load(second + 3 * step)[None, :]
    is_one_group = tl.load(first + 4 * step)[:, None] == tl.load(second + 4 * step)[None, :]
    width = tl.maximum(tl.minimum(ax1, bx1) - tl.maximum(ax0, bx0), 0.0)
    height = tl.maximum(tl.minimum(ay1, by1) - tl.maximum(ay0, by0), 0.0)
    union = (ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - width * height
    return is_one_group & (width * height > threshold * union)


@triton.jit
def _store_fields(
    at: tl.tensor,
    step: int,
    x0: tl.tensor,
    y0: tl.tensor,
    x1: tl.tensor,
    y1: tl.tensor,
    group: tl.tensor,
    mask: tl.tensor,
) -> None:
    tl.store(at, x0, mask)
    tl.store(at + step, y0, mask)
    tl.store(at + 2 * step, x1, mask)
    tl.store(at + 3 * step, y1, mask)
    tl.store(at + 4 * step, group, mask)
    tl.debug_barrier()  # other threads are about to read them


@triton.jit(do_not_specialize=["count", "limit"])
def _suppress(
    boxes: tl.tensor,
    groups: tl.tensor,
    scores: tl.tensor,
    order: tl.tensor,
    kept: tl.tensor,
    fields: tl.tensor,
    threshold: float,
    count: int,
    limit: int,
    BLOCK: tl.constexpr,
) -> None:
    """A program takes one image, and its candidates a block at a time, best first."""
    image = tl.program_id(0).to(tl.int64)
    step = limit + BLOCK
    fields += image * 5 * step
    lane = tl.arange(0, BLOCK)
    start, found = tl.full((), 0, tl.int32), tl.full((), 0, tl.int32)
    while (start < count) & (found < limit):
        at, exists = image * count + start + lane, start + lane < count
        is_real = tl.load(scores + at, exists, float("-inf")) > float("-inf")
        index = tl.load(order + at, exists, 0)
        box = boxes + (image * count + index) * 4
        x0, y0, x1, y1 = tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)
        group, own = tl.load(groups + index).to(tl.float32), fields + limit + lane
        _store_fields(own, step, x0, y0, x1, y1, group, lane >= 0)

        # First the survivors of the earlier blocks suppress this one's candidates.
        hits = tl.zeros((BLOCK, BLOCK), tl.int1)
        seen = tl.full((), 0, tl.int32)
        while seen < found:
            is_there = (seen + lane < found)[:, None]
            hits |= _conflicts(fields + seen + lane, own, step, threshold) & is_there
            seen += BLOCK
        allowed = tl.where(is_real, 1 - tl.max(hits.to(tl.int32), 0), 0)

        # Then they suppress each other, round after round until nothing changes.
        within = _conflicts(own, own, step, threshold) & (lane[:, None] < lane[None, :])
        alive, changes = allowed, tl.full((), 1, tl.int32)
        while changes > 0:
            settled = allowed * (1 - tl.max(within.to(tl.int32) * alive[:, None], 0))
            changes = tl.sum((settled != alive).to(tl.int32))
            alive = settled

        place = found + tl.cumsum(alive, 0) - 1
        is_kept = (alive > 0) & (place < limit)
        tl.store(kept + image * limit + place, index, is_kept)
        _store_fields(fields + place, step, x0, y0, x1, y1, group, is_kept)
        found += tl.sum(alive)
        start = tl.where(tl.min(is_real.to(tl.int32)) > 0, start + BLOCK, count)
