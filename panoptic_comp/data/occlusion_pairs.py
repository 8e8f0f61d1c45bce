"""Who is in front, read from overlapping masks and the panoptic labels that they lie on.

Shapes: N masks, P pixels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from panoptic_comp.ops.arrays import arange
from panoptic_comp.structures import Panoptic


def match_masks(
    truth: Panoptic, num_things: int, classes: Sequence[int], beneath: Sequence[np.ndarray]
) -> np.ndarray:
    """(N,): the place in `truth.segments`, from 1, of the thing that each mask shows; else 0.

    No two masks get the same thing. A mask needs the thing's class, and an IoU above 0.5 once its
    pixels on other things, which may hide it, are set aside.

    Args:
        beneath: for each mask, `truth.positions` at its pixels.
    """
    count = len(truth.segments) + 1
    shared = np.array([np.bincount(b, minlength=count) for b in beneath]).reshape(-1, count)
    areas = np.bincount(truth.positions(truth.ids).ravel(), minlength=count)
    is_thing = np.append(False, truth.classes() < num_things)
    wanted = np.array([-1, *(-1 if s.is_crowd else s.category for s in truth.segments)])
    on_no_thing = shared[:, ~is_thing].sum(1, keepdims=True)
    fits = (np.array(classes)[:, None] == wanted) & (2 * shared > areas + on_no_thing)
    ious = fits * shared / (areas + shared.sum(1, keepdims=True) - shared).clip(min=1)
    rows, places = linear_sum_assignment(ious, maximize=True)
    matches = np.zeros(len(shared), dtype=np.int64)
    matches[rows] = places * fits[rows, places]
    return matches


def overlapping(masks: Tensor, areas: Tensor, min_overlap: float) -> Tensor:
    """(..., N, N): whether two of the (..., N, P) masks share `min_overlap` or more of either."""
    shared = masks.float() @ masks.float().mT
    is_enough = shared >= min_overlap * areas[..., :, None].minimum(areas[..., None, :])
    rows = arange(0, masks.shape[-2], masks)
    return is_enough & (shared > 0) & (rows[:, None] != rows)


def in_front(masks: Tensor, ids: Tensor, owners: Tensor) -> Tensor:
    """(..., N, N): whether the row's segment owns over half of what the two masks share.

    Args:
        masks: (..., N, P) bool.
        ids: (..., N) the segment that each mask shows.
        owners: (..., P) the segment that each pixel belongs to.
    """
    # What a mask owns counts for it, and the rest against.
    balance = masks * (2.0 * (owners[..., None, :] == ids[..., None]) - 1) @ masks.float().mT
    return (balance > 0) & (ids[..., :, None] != ids[..., None, :])
