"""Matching one image's predicted segments to the true ones, by the rules of COCO's panopticapi."""

from dataclasses import dataclass

import numpy as np

from panoptic_comp.structures import VOID, Panoptic


@dataclass(frozen=True)
class Matching:
    """Segments are named by their index in `Panoptic.segments`."""

    # Shared pixels, as (true + 1, predicted + 1). Row and column 0 are void.
    overlaps: np.ndarray
    ious: np.ndarray  # (true, predicted), whatever their classes
    pairs: list[tuple[int, int, float]]  # true, predicted, IoU
    missed: list[int]
    false_positives: list[int]


def match(truth: Panoptic, prediction: Panoptic, absent: int = 0) -> Matching:
    """Segments of one class match above IoU 0.5, not counting pixels that are void in the truth.

    Args:
        absent: the classes below this index are known not to occur, so void does not excuse them.
    """
    overlaps = _count_overlaps(truth, prediction)
    shared, on_void = overlaps[1:, 1:], overlaps[0, 1:]
    true_areas, predicted_areas = overlaps[1:].sum(1), overlaps[:, 1:].sum(0)
    ious = shared / (true_areas[:, None] + predicted_areas - shared - on_void)
    pairs = [
        (true, predicted, float(ious[true, predicted]))
        for true, predicted in np.argwhere(ious > 0.5).tolist()
        if not truth.segments[true].is_crowd
        and truth.segments[true].category == prediction.segments[predicted].category
    ]
    found, used = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    # Of several crowds of one class, panopticapi keeps only the last.
    crowds = {segment.category: i for i, segment in enumerate(truth.segments) if segment.is_crowd}

    def is_excused(predicted: int) -> bool:
        if prediction.segments[predicted].category < absent:
            return False
        crowd = crowds.get(prediction.segments[predicted].category)
        on_crowd = 0 if crowd is None else shared[crowd, predicted]
        return bool(2 * (on_void[predicted] + on_crowd) > predicted_areas[predicted])

    return Matching(
        overlaps,
        ious,
        pairs,
        missed=[i for i, true in enumerate(truth.segments) if not (i in found or true.is_crowd)],
        false_positives=[
            i for i in range(len(prediction.segments)) if not (i in used or is_excused(i))
        ],
    )


def _count_overlaps(truth: Panoptic, prediction: Panoptic) -> np.ndarray:
    """Counts runs of equal pixels, of which there are far fewer than pixels."""
    true, predicted = truth.ids.ravel(), prediction.ids.ravel()
    changes = true[1:] != true[:-1]
    changes |= predicted[1:] != predicted[:-1]
    edges = np.concatenate([[-1], np.flatnonzero(changes), [len(true) - 1]])
    lasts, shape = edges[1:], (len(truth.segments) + 1, len(prediction.segments) + 1)
    cells = _places(truth, true[lasts]) * shape[1] + _places(prediction, predicted[lasts])
    overlaps = np.bincount(cells, lasts - edges[:-1], shape[0] * shape[1])
    return overlaps.astype(np.int64).reshape(shape)


def _places(panoptic: Panoptic, ids: np.ndarray) -> np.ndarray:
    """As `Panoptic.positions`, for ids that form no runs."""
    known = np.array([VOID, *(segment.id for segment in panoptic.segments)], dtype=np.int32)
    order = known.argsort()
    return order[known[order].searchsorted(ids)]
