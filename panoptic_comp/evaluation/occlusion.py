"""How hidden each true thing is and, if it was missed, how. docs/occlusion.md has the definitions.

Only the panoptic truth is needed, so "hidden" is judged by what else lies in a thing's box.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from panoptic_comp.evaluation.matching import Matching
from panoptic_comp.structures import Panoptic

MISSES = ("merged", "swallowed", "wrong_class", "poor_mask", "not_found")
FOUND = -1  # in place of an index into MISSES

# The least share of a box that makes another thing a neighbour.
_MIN_NEIGHBOUR = 0.01
# The least share of a thing that counts as a piece of it.
_MIN_PIECE = 0.05
# The least share of a thing that a poor mask covers.
_MIN_ATTEMPT = 0.1

THING = np.dtype(
    [
        ("segment", np.int32),  # its index in the truth's segments
        ("has_same_class_neighbour", bool),
        ("has_other_class_neighbour", bool),
        ("covered", np.float64),  # the share of its box that other things hold
        ("is_split", bool),
        ("miss", np.int8),
        ("iou", np.float64),  # 0 if missed
        ("score", np.float64),  # of the prediction that found it; NaN if there is none
    ]
)


def groups(things: np.ndarray) -> dict[str, np.ndarray]:
    """For each group, which rows of a THING array are in it."""
    same, other = things["has_same_class_neighbour"], things["has_other_class_neighbour"]
    covered = things["covered"]
    return {
        "all": np.ones(len(things), dtype=bool),
        "pure": ~same & ~other,
        "type_I": same,
        "type_II": other,
        "covered_0_5": covered <= 0.05,
        "covered_5_20": (covered > 0.05) & (covered <= 0.2),
        "covered_20_40": (covered > 0.2) & (covered <= 0.4),
        "covered_40_100": covered > 0.4,
        "crowded": covered > 0.2,
        "whole": ~things["is_split"],
        "split": things["is_split"],
    }


def describe_things(
    truth: Panoptic, prediction: Panoptic, matching: Matching, num_things: int
) -> np.ndarray:
    """A THING row for each true thing that is no crowd."""
    found = {true: (predicted, iou) for true, predicted, iou in matching.pairs}
    classes = truth.classes(), prediction.classes()
    rows = []
    for index, surroundings in _surroundings(truth, num_things):
        if index in found:
            predicted, iou = found[index]
            score = prediction.segments[predicted].score
            outcome = FOUND, iou, np.nan if score is None else score
        else:
            outcome = MISSES.index(_how_missed(index, matching, *classes, num_things)), 0, np.nan
        rows.append((index, *surroundings, *outcome))
    return np.array(rows, dtype=THING)


def _surroundings(
    truth: Panoptic, num_things: int
) -> Iterator[tuple[int, tuple[bool, bool, float, bool]]]:
    classes = truth.classes()
    is_thing = classes < num_things
    if not is_thing.any():
        return
    for index, (x0, y0, x1, y1) in enumerate(truth.boxes().tolist()):
        segment = truth.segments[index]
        if not is_thing[index] or segment.is_crowd:
            continue
        box = truth.ids[y0:y1, x0:x1]
        others = Panoptic(box, truth.segments).areas() * is_thing
        others[index] = 0
        is_same = classes[others >= _MIN_NEIGHBOUR * box.size] == classes[index]
        covered = others.sum() / box.size
        yield index, (bool(is_same.any()), not is_same.all(), covered, _is_split(box == segment.id))


def _is_split(mask: np.ndarray) -> bool:
    count, pieces = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
    if count <= 2:  # One label is the background's.
        return False
    areas = np.bincount(pieces.ravel().astype(np.intp))[1:]
    return bool((areas >= _MIN_PIECE * areas.sum()).sum() > 1)


def _how_missed(
    index: int, matching: Matching, true: np.ndarray, predicted: np.ndarray, num_things: int
) -> str:
    """`true` and `predicted` are the segments' classes."""
    shared, areas = matching.overlaps[1:, 1:], matching.overlaps[1:].sum(1)
    is_own_class = predicted == true[index]
    is_other_thing = ~is_own_class & (predicted < num_things)
    if (is_other_thing & (matching.ious[index] > 0.5)).any():
        return "wrong_class"

    is_namesake = true == true[index]
    is_namesake[index] = False
    holds_namesake = (2 * shared[is_namesake] >= areas[is_namesake, None]).any(0)

    def share(selected: np.ndarray) -> float:
        return float(shared[index, selected].sum() / areas[index])

    if share(is_own_class & holds_namesake) >= 0.5:
        return "merged"
    if share(is_other_thing) >= 0.5:
        return "swallowed"
    return "poor_mask" if share(is_own_class & ~holds_namesake) >= _MIN_ATTEMPT else "not_found"
