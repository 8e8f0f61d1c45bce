"""Panoptic quality, recall and mIoU, from counts that add up over images."""

from typing import Any

import numpy as np

from panoptic_comp.evaluation.matching import Matching
from panoptic_comp.structures import Categories, Panoptic

# The columns of a (classes, 6) array of counts.
_TP, _FP, _FN, _IOU_SUM, _PIXELS_BOTH, _PIXELS_EITHER = _COLUMNS = range(6)


def count_image(
    truth: Panoptic, prediction: Panoptic, matching: Matching, categories: Categories
) -> np.ndarray:
    true, predicted = truth.classes(), prediction.classes()
    counts = np.zeros((len(categories), len(_COLUMNS)))
    for index, _, iou in matching.pairs:
        counts[true[index], [_TP, _IOU_SUM]] += 1, iou
    np.add.at(counts[:, _FP], predicted[matching.false_positives], 1)
    np.add.at(counts[:, _FN], true[matching.missed], 1)

    labelled = matching.overlaps[1:]
    agreeing = (labelled[:, 1:] * (true[:, None] == predicted)).sum(1)
    np.add.at(counts[:, _PIXELS_BOTH], true, agreeing)
    np.add.at(counts[:, _PIXELS_EITHER], true, labelled.sum(1) - agreeing)
    np.add.at(counts[:, _PIXELS_EITHER], predicted, labelled[:, 1:].sum(0))
    return counts


def group_scores(counts: np.ndarray, categories: Categories) -> dict[str, float | None]:
    """Of all classes, things and stuff, in percent. A group that never occurs has None."""
    things = categories.num_things
    groups = {"": counts, "_th": counts[:things], "_st": counts[things:]}
    return {
        key + suffix: value
        for suffix, rows in groups.items()
        for key, value in _scores(rows).items()
    }


def class_scores(counts: np.ndarray, categories: Categories) -> dict[str, dict[str, Any]]:
    """By dataset id."""
    return {
        str(id_): {
            "name": name,
            "isthing": categories.is_thing(index),
            **_scores(counts[index : index + 1]),
        }
        for index, (id_, name) in enumerate(zip(categories.ids, categories.names, strict=True))
    }


def class_recalls(counts: np.ndarray) -> list[float | None]:
    return [100 * tp / (tp + fn) if tp + fn else None for tp, fn in counts[:, [_TP, _FN]].tolist()]


def pooled_quality(counts: np.ndarray) -> float | None:
    """PQ with every segment counting alike, whatever its class. It suits a single image."""
    return _scores(counts.sum(0, keepdims=True))["PQ"]


def panoptic_quality(counts: np.ndarray) -> np.ndarray:
    """The PQ of each of many (..., classes, 6) counts; 0 where no class occurs."""
    weight = counts[..., _TP] + (counts[..., _FP] + counts[..., _FN]) / 2
    total = (counts[..., _IOU_SUM] / weight.clip(min=0.5)).sum(-1)
    return 100 * total / (weight > 0).sum(-1).clip(min=1)


def true_segments(counts: np.ndarray) -> np.ndarray:
    return counts[..., _TP] + counts[..., _FN]


def _scores(counts: np.ndarray) -> dict[str, float | None]:
    """Means over the classes that occur, except recall, which pools their segments."""
    tp, fp, fn, iou_sum, both, either = counts.T
    weight = tp + (fp + fn) / 2
    occurs = weight > 0
    return {
        "PQ": mean_percent(iou_sum[occurs] / weight[occurs]),
        "SQ": mean_percent(iou_sum[occurs] / tp[occurs].clip(min=1)),
        "RQ": mean_percent(tp[occurs] / weight[occurs]),
        "TP": int(tp.sum()),
        "FP": int(fp.sum()),
        "FN": int(fn.sum()),
        "recall": float(100 * tp.sum() / (tp + fn).sum()) if (tp + fn).any() else None,
        "mIoU": mean_percent(both[either > 0] / either[either > 0]),
    }


def mean_percent(values: np.ndarray) -> float | None:
    return float(100 * values.mean()) if len(values) else None
