"""How well the found things' whole masks, and who hides whom, agree with true amodal labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.amodal import AmodalLabels
from panoptic_comp.data.coco_json import expecting_coco
from panoptic_comp.data.outlines import read_outline, to_rle
from panoptic_comp.evaluation.matching import Matching
from panoptic_comp.evaluation.quality import mean_percent
from panoptic_comp.structures import Panoptic

# By segment id, the `segments_info` entries that have `amodal_mask` or `hidden_by`.
Completions = Mapping[int, Mapping[str, Any]]


class MaskScore(NamedTuple):
    whole: float
    hidden: float  # NaN if nothing of the true thing is hidden
    visible: float  # the IoU of the predicted visible mask with the true whole


@dataclass(frozen=True)
class AmodalScore:
    things: int  # true things whose whole mask is known
    masks: list[MaskScore]  # of those that were found
    # For each true pair whose things were both found: whether it is listed, and listed in reverse.
    pairs: list[tuple[bool, bool]]


def score_amodal(
    labels: AmodalLabels,
    truth: Panoptic,
    prediction: Panoptic,
    matching: Matching,
    completions: Completions,
    where: str,
) -> AmodalScore:
    """A found thing with no completion is taken to be whole, with nothing in front of it."""
    found = {truth.segments[t].id: prediction.segments[p].id for t, p, _ in matching.pairs}
    masks = []
    with expecting_coco(where, "panoptic"):
        for id_, patch in labels.patches.items():
            if id_ not in found:
                continue
            true, visible = patch.whole(labels.size), prediction.ids == found[id_]
            whole, entry = visible, completions.get(found[id_], {})
            if outline := read_outline(entry, labels.size, where, "amodal_mask"):
                whole = coco_mask.decode(to_rle(outline, labels.size)).view(bool)
            hidden = true & (truth.ids != id_)
            hidden_iou = _iou(hidden, whole & ~visible) if hidden.any() else np.nan
            masks.append(MaskScore(_iou(true, whole), hidden_iou, _iou(true, visible)))

        def hides(front: int, back: int) -> bool:
            return found[front] in (completions.get(found[back], {}).get("hidden_by") or ())

        both_found = [pair for pair in sorted(labels.in_front) if set(pair) <= found.keys()]
        pairs = [(hides(front, back), hides(back, front)) for front, back in both_found]
    return AmodalScore(len(labels.patches), masks, pairs)


def amodal_results(scores: Sequence[AmodalScore]) -> dict[str, Any]:
    """Means over things and pairs, in percent."""
    whole, hidden, visible = np.reshape([m for score in scores for m in score.masks], (-1, 3)).T
    right, reverse = np.array([p for score in scores for p in score.pairs], bool).reshape(-1, 2).T
    return {
        "things": sum(score.things for score in scores),
        "matched": len(whole),
        "IoU": mean_percent(whole),
        "hidden_IoU": mean_percent(hidden[~np.isnan(hidden)]),
        "visible_IoU": mean_percent(visible),
        "pairs": len(right),
        "order": mean_percent(right & ~reverse),
        "order_reversed": mean_percent(reverse & ~right),
    }


def _iou(first: np.ndarray, second: np.ndarray) -> float:
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)
