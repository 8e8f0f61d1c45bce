"""Which of two things is in front (Chen et al. 2019, 1.2.1).

An order turns pasted masks into an (N, N) matrix: positive where the row is in front of the column,
negative where it is behind, and 0 to leave the pair in score order.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.fusion.pasted_masks import PastedMasks

Order = Callable[[PastedMasks], np.ndarray]

DEFAULT_ORDER = "size+"
LEARNED = ("SRM", "OCFusion", "OCFusion+")
# The share of their pairs in which a class must have been in front, for SM to believe it.
_SM_SHARE = 0.75
# Masks with a higher IoU are two guesses at one object's class, such as car and truck.
_RIVAL_IOU = 0.75


@dataclass(frozen=True, eq=False)
class ClassPriors:
    """What occlusion pairs have taught about the T thing classes."""

    counts: np.ndarray  # (T, T): how often the row was in front of the column
    ranks: np.ndarray  # (T,), of FM. The higher is in front
    # FM_size ranks a thing by its class's entry here, less `size_weight` times its log area.
    ranks_beside_size: np.ndarray
    size_weight: float

    def statistical_matrix(self) -> np.ndarray:
        is_sure = (self.counts > 0) & (self.counts >= _SM_SHARE * (self.counts + self.counts.T))
        return is_sure.astype(int) - is_sure.T

    def fitted_matrix(self) -> np.ndarray:
        return _higher(self.ranks)


def by_score(masks: PastedMasks) -> np.ndarray:
    return _higher(masks.scores)


def by_size(masks: PastedMasks) -> np.ndarray:
    """Of two classes' masks, the smaller is in front."""
    return _across_classes(_higher(-masks.areas), masks)


def by_size_unless_rivals(masks: PastedMasks) -> np.ndarray:
    return _unless_rivals(by_size(masks), masks)


def by_hierarchy(masks: PastedMasks) -> np.ndarray:
    """In front if over half of its box is in the other's. If both are, the larger share wins."""
    shared = _shared_by_boxes(masks)
    inside = shared / shared.diagonal()[:, None]
    inside[inside <= 0.5] = 0
    return np.sign(inside - inside.T)


def by_hierarchy_across_classes(masks: PastedMasks) -> np.ndarray:
    return _across_classes(by_hierarchy(masks), masks)


def by_statistics(priors: ClassPriors, masks: PastedMasks) -> np.ndarray:
    return priors.statistical_matrix()[np.ix_(masks.classes, masks.classes)]


def by_rank(priors: ClassPriors, masks: PastedMasks) -> np.ndarray:
    return _higher(priors.ranks[masks.classes])


def by_rank_and_size(priors: ClassPriors, masks: PastedMasks) -> np.ndarray:
    ranks = priors.ranks_beside_size[masks.classes] - priors.size_weight * np.log(masks.areas)
    return _unless_rivals(_across_classes(_higher(ranks), masks), masks)


def by_head(name: str, masks: PastedMasks) -> np.ndarray:
    return masks.occlusion_logits[name]


def by_vote(voters: Sequence[Order], masks: PastedMasks) -> np.ndarray:
    return np.sum([np.sign(voter(masks)) for voter in voters], axis=0)


GEOMETRIC: dict[str, Order] = {
    "score": by_score,
    "size": by_size,
    "size+": by_size_unless_rivals,
    "SHR": by_hierarchy,
    "SHR+": by_hierarchy_across_classes,
}
FITTED = {"SM": by_statistics, "FM": by_rank, "FM_size": by_rank_and_size}


def build_order(
    names: str, priors: ClassPriors | None = None, heads: Collection[str] = ()
) -> Order:
    """One order by name or, from several with commas between them, their vote."""
    voters = [_one_order(name.strip(), priors, heads) for name in names.split(",")]
    return partial(by_vote, voters)


def _one_order(wanted: str, priors: ClassPriors | None, heads: Collection[str]) -> Order:
    known = {name.casefold(): name for name in (*GEOMETRIC, *FITTED, *LEARNED)}
    name = known.get(wanted.casefold())
    if name is None:
        raise UserError(f'There is no order "{wanted}". Choose from: {", ".join(known.values())}.')
    if name in GEOMETRIC:
        return GEOMETRIC[name]
    if name in FITTED:
        if priors is None:
            raise UserError(
                f"The order {name} is fitted to occlusion pairs. Give a file in which "
                "`panoptic-comp calibrate` has found some."
            )
        return partial(FITTED[name], priors)
    if name not in heads:
        raise UserError(
            f"The order {name} needs a model that was trained with it in "
            "PANOPTIC_COMP.OCCLUSION.HEADS. Choose another order."
        )
    return partial(by_head, name)


def _higher(values: np.ndarray) -> np.ndarray:
    return np.sign(values[:, None] - values)


def _across_classes(in_front: np.ndarray, masks: PastedMasks) -> np.ndarray:
    """Two masks of one class often claim the same object, and the score knows best which has it."""
    return in_front * (masks.classes[:, None] != masks.classes)


def _unless_rivals(in_front: np.ndarray, masks: PastedMasks) -> np.ndarray:
    """Rivals stay in score order, or the less likely class would win by a slightly smaller mask."""
    areas = masks.areas
    at_most = np.minimum(_shared_by_boxes(masks), np.minimum(areas[:, None], areas))
    needed = (areas[:, None] + areas) * (_RIVAL_IOU / (1 + _RIVAL_IOU))
    may_be_rivals = (in_front > 0) & (at_most > needed)
    for row in np.flatnonzero(may_be_rivals.any(1)).tolist():
        others = np.flatnonzero(may_be_rivals[row])
        rivals = others[masks.overlaps(row, others.tolist()) > needed[row, others]]
        in_front[row, rivals] = in_front[rivals, row] = 0
    return in_front


def _shared_by_boxes(masks: PastedMasks) -> np.ndarray:
    """(N, N): the area that each two boxes share."""
    x0, y0, x1, y1 = masks.boxes.T
    widths = np.minimum(x1[:, None], x1) - np.maximum(x0[:, None], x0)
    heights = np.minimum(y1[:, None], y1) - np.maximum(y0[:, None], y0)
    return widths.clip(min=0) * heights.clip(min=0)
