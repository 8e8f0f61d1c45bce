"""The results that say where and why a model fails."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.occlusion import MISSES

FALSE_POSITIVES_PER_IMAGE = (0.1, 0.25, 0.5, 1.0, 2.0)
# A missing label is suspected at this score or more, with less than this share on true things.
_CONFIDENT, _MAX_ON_THINGS = 0.8, 0.1
_MAX_CANDIDATES = 100


def occlusion_results(scores: DatasetScores) -> dict[str, Any]:
    recalls = scores.recalls(scores.once_each())
    results = {}
    for name, members in scores.groups.items():
        ious = scores.things["iou"][members & scores.is_found]
        misses = scores.things["miss"][members]
        results[name] = {
            "count": int(members.sum()),
            "recall": recalls[name],
            "SQ": float(100 * ious.mean()) if len(ious) else None,
            "misses": {kind: int((misses == index).sum()) for index, kind in enumerate(MISSES)},
        }
    return results


def recall_at_false_positives(scores: DatasetScores) -> list[dict[str, Any]] | None:
    """Thing recall with the threshold raised to meet each rate; None without scores."""
    if not scores.has_scores:
        return None
    weights = scores.once_each()
    points = []
    for rate in FALSE_POSITIVES_PER_IMAGE:
        threshold = scores.threshold(weights, rate * len(weights))
        points.append(
            {
                "FP_per_image": rate,
                "FP": int((scores.false_things["score"] > threshold).sum()),
                "threshold": threshold if np.isfinite(threshold) else None,
                "recall": scores.recalls(weights, threshold),
            }
        )
    return points


def missing_label_candidates(scores: DatasetScores, names: Sequence[str]) -> dict[str, Any]:
    """Confident false things on no labelled thing (Sarkaar 2020, 4.4), the most confident first."""
    false = scores.false_things
    rows = np.flatnonzero((false["score"] >= _CONFIDENT) & (false["on_things"] < _MAX_ON_THINGS))
    candidates = [
        {
            "image": names[scores.image_of_false_thing[row]],
            "class": scores.categories.names[false["category"][row]],
            "score": float(false["score"][row]),
            "box": false["box"][row].tolist(),
        }
        for row in rows
    ]
    candidates.sort(key=lambda entry: (-entry["score"], entry["image"], entry["box"]))
    return {"count": len(candidates), "candidates": candidates[:_MAX_CANDIDATES]}
