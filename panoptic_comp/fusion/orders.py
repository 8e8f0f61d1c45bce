"""Which of two things is in front (Chen et al. 2019, 1.2.1).

An order turns a collage into (N, N) verdicts: positive where the row is in front of the column,
negative where it is behind, and 0 to leave the pair in score order.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.fusion.collage import Collage

Order = Callable[[Collage], np.ndarray]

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


def by_score(collage: Collage) -> np.ndarray:
    return _higher(collage.scores)


def by_size(collage: Collage) -> np.ndarray:
    """Of two classes' masks, the smaller is in front."""
    return _across_classes(_higher(-collage.areas), collage)


def by_size_unless_rivals(collage: Collage) -> np.ndarray:
    return _unless_rivals(by_size(collage), collage)


def by_hierarchy(collage: Collage) -> np.ndarray:
    """In front if over half of its box is in the other's. If both are, the larger share wins."""
    shared = _shared_by_boxes(collage)
    inside = shared / shared.diagonal()[:, None]
    inside[inside <= 0.5] = 0
    return np.sign(inside - inside.T)


def by_hierarchy_across_classes(collage: Collage) -> np.ndarray:
    return _across_classes(by_hierarchy(collage), collage)


def by_statistics(priors: ClassPriors, collage: Collage) -> np.ndarray:
    return priors.statistical_matrix()[np.ix_(collage.classes, collage.classes)]


def by_rank(priors: ClassPriors, collage: Collage) -> np.ndarray:
    return _higher(priors.ranks[collage.classes])


def by_rank_and_size(priors: ClassPriors, collage: Collage) -> np.ndarray:
    ranks = priors.ranks_beside_size[collage.classes] - priors.size_weight * np.log(collage.areas)
    return _unless_rivals(_across_classes(_higher(ranks), collage), collage)


def by_head(name: str, collage: Collage) -> np.ndarray:
    return collage.verdicts[name]


def by_vote(voters: Sequence[Order], collage: Collage) -> np.ndarray:
    return np.sum([np.sign(voter(collage)) for voter in voters], axis=0)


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


def _across_classes(verdicts: np.ndarray, collage: Collage) -> np.ndarray:
    """Two masks of one class often claim the same object, and the score knows best which has it."""
    return verdicts * (collage.classes[:, None] != collage.classes)


def _unless_rivals(verdicts: np.ndarray, collage: Collage) -> np.ndarray:
    """Or the less likely class would take the object whenever its mask is a little smaller."""
    areas = collage.areas
    at_most = np.minimum(_shared_by_boxes(collage), np.minimum(areas[:, None], areas))
    needed = (areas[:, None] + areas) * (_RIVAL_IOU / (1 + _RIVAL_IOU))
    for first, second in np.argwhere((verdicts > 0) & (at_most > needed)).tolist():
        if collage.cutouts[first].overlap(collage.cutouts[second]) > needed[first, second]:
            verdicts[first, second] = verdicts[second, first] = 0
    return verdicts


def _shared_by_boxes(collage: Collage) -> np.ndarray:
    """(N, N) areas."""
    x0, y0, x1, y1 = collage.boxes.T
    widths = np.minimum(x1[:, None], x1) - np.maximum(x0[:, None], x0)
    heights = np.minimum(y1[:, None], y1) - np.maximum(y0[:, None], y0)
    return widths.clip(min=0) * heights.clip(min=0)
