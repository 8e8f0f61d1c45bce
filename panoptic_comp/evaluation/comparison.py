"""Two models on the same images, with a paired bootstrap over the images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from panoptic_comp.evaluation.bootstrap import interval, resampled_weights
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.quality import class_recalls, group_scores

# With fewer images, resampling them says too little about the noise.
_MIN_IMAGES = 10

Key = tuple[str, str]  # section, row


def compare(first: DatasetScores, second: DatasetScores) -> dict[str, Any]:
    """Each figure of both models, and the second's less the first's with its 95% interval."""
    count = len(first.images)
    observed = dict(_figures(first, second, first.once_each()))
    resampled = np.array(
        [
            [pair for _, pair in _figures(first, second, weights)]
            for weights in tqdm(resampled_weights(count), "Resampling", unit="draw")
        ],
        dtype=float,  # None becomes NaN
    )
    results: dict[str, Any] = {"images": count}
    differences = (resampled[..., 1] - resampled[..., 0]).T
    for ((section, row), (a, b)), draws in zip(observed.items(), differences, strict=True):
        if a is not None and b is not None:
            low, high = interval(draws)
            results.setdefault(section, {})[row] = {
                **{"A": a, "B": b, "difference": b - a, "low": low, "high": high},
                "within_noise": low <= 0 <= high or count < _MIN_IMAGES,
            }
    if "recall_at_equal_FP" in results:
        results["equal_FP"] = min(len(model.false_things) for model in (first, second))
    return results


def _figures(
    first: DatasetScores, second: DatasetScores, weights: np.ndarray
) -> Iterator[tuple[Key, tuple[float | None, float | None]]]:
    allowed = None
    if first.has_scores and second.has_scores:
        allowed = min(first.false_positives(weights), second.false_positives(weights))
    both = (_model_figures(model, weights, allowed) for model in (first, second))
    for (key, a), (_, b) in zip(*both, strict=True):
        yield key, (a, b)


def _model_figures(
    model: DatasetScores, weights: np.ndarray, allowed: int | None
) -> Iterator[tuple[Key, float | None]]:
    counts, categories = model.counts(weights), model.categories
    totals = group_scores(counts, categories)
    sections = {
        "overall": {
            key: totals[key]
            for key in ("PQ", "PQ_th", "PQ_st", "SQ", "RQ", "TP_th", "FN_th", "FP_th", "recall_th")
        },
        "occlusion_recall": model.recalls(weights),
        "class_recall": dict(
            zip(
                map(str, categories.ids),
                class_recalls(counts[: categories.num_things]),
                strict=False,
            )
        ),
    }
    if allowed is not None:
        sections["recall_at_equal_FP"] = model.recalls(weights, model.threshold(weights, allowed))
    for section, rows in sections.items():
        for row, value in rows.items():
            yield (section, row), value
