"""Unknown erasing (Chen et al. 2019, 1.2.3): doubtful regions of stuff become void.

A class's patches that touch once dilated are one region, so that a confident speck is judged with
the doubtful patch beside it. Two pixels touch once dilated by a square of s pixels if they are at
most s apart along both axes. So nothing is dilated: the canvas is cut into blocks of s x s pixels,
a class's pixels in a block belong together, and only neighbouring blocks need comparing.

Shapes: K classes, (Y, X) blocks, R runs of pixels.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from panoptic_comp.fusion.run_lengths import cut_runs, values_at

# Chen et al. dilate 100 times with a filter of size 2, in pixels of the network's input.
_REACH = 101


def region_confidence(
    starts: np.ndarray, classes: np.ndarray, probabilities: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs of a map of classes, cut finer: their starts, classes and regions' mean probability.

    Args:
        probabilities: (H, W).
        scale: pixels of the map for each pixel of the network's input.
    """
    (height, width), side = probabilities.shape, max(1, round(_REACH * scale))
    block_starts = (np.arange(height)[:, None] * width + np.arange(0, width, side)).ravel()
    bounds, _ = cut_runs([starts, block_starts], [], (height, width))
    classes, starts, lengths = values_at(bounds[:-1], starts, classes), bounds[:-1], np.diff(bounds)

    is_present = np.bincount(classes + 1) > 0
    layer = (np.cumsum(is_present) - 1)[classes + 1]
    ys, xs = np.divmod(starts, width)
    (block_y, y), (block_x, x) = np.divmod(ys, side), np.divmod(xs, side)
    shape = int(is_present.sum()), -(-height // side), -(-width // side)
    block = np.ravel_multi_index((layer, block_y, block_x), shape)
    first, last = (np.full((side, np.prod(shape)), none, np.int32) for none in (side, -1))
    np.minimum.at(first.ravel(), y * first.shape[1] + block, x.astype(np.int32))
    np.maximum.at(last.ravel(), y * last.shape[1] + block, (x + lengths - 1).astype(np.int32))

    regions = _join_blocks(first.reshape(side, *shape), last.reshape(side, *shape))[block]
    sums = np.bincount(regions, np.add.reduceat(probabilities.ravel(), starts))
    means = sums / np.bincount(regions, lengths).clip(min=1)
    return starts, classes, means[regions].astype(np.float32)


def _join_blocks(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Each block's region, from the (s, K, Y, X) first and last pixel of each of its rows.

    Two pixels in neighbouring blocks are within s of each other along an axis if the second is no
    further into its block than the first is.
    """
    leftmost, rightmost = np.minimum.accumulate(first), np.maximum.accumulate(last)
    blocks = np.arange(first[0].size).reshape(first[0].shape)
    upper, lower, left, right = np.s_[:-1], np.s_[1:], np.s_[:-1], np.s_[1:]
    beside = leftmost[-1, ..., right] <= rightmost[-1, ..., left]
    below = ((last[:, :, upper] >= 0) & (rightmost[:, :, lower] >= 0)).any(0)
    below_right = (leftmost[:, :, lower, right] <= last[:, :, upper, left]).any(0)
    below_left = (first[:, :, upper, right] <= rightmost[:, :, lower, left]).any(0)
    links = np.concatenate(
        [
            [blocks[..., left][beside], blocks[..., right][beside]],
            [blocks[:, upper][below], blocks[:, lower][below]],
            [blocks[:, upper, left][below_right], blocks[:, lower, right][below_right]],
            [blocks[:, upper, right][below_left], blocks[:, lower, left][below_left]],
        ],
        axis=1,
    )
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), (blocks.size,) * 2)
    return connected_components(graph, directed=False)[1]
