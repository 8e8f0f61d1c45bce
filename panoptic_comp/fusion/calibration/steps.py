"""Proposals for each of fusion's settings, fitted fold by fold.

`Fits` has one Calibration for each fold, which has not seen that fold, and a last one that has seen
all the images.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from panoptic_comp.evaluation.quality import panoptic_quality, true_segments
from panoptic_comp.fusion.calibration.pairs import PAIR, fit_priors
from panoptic_comp.fusion.calibration.samples import FOLDS, Samples
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.orders import FITTED, GEOMETRIC

Fits = list[Calibration]

_THRESHOLDS = np.arange(0, 20) / 20
_ERASING_LEVELS = np.array([0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
# A class with this many true things gets a threshold halfway between its own and the global one.
_HALFWAY_COUNT = 50


def with_priors(samples: Samples, start: Calibration) -> Fits:
    fits = []
    for fold in range(FOLDS + 1):
        seen = [
            pairs for pairs, own in zip(samples.pairs, samples.folds, strict=True) if own != fold
        ]
        pairs = np.concatenate([np.zeros(0, PAIR), *seen])
        fits.append(replace(start, priors=fit_priors(pairs, len(start.things))))
    return fits


def propose_orders(samples: Samples, fits: Fits) -> dict[str, Fits]:
    """The simplest first. A fold that saw no pairs keeps its order in place of a fitted one."""
    names = [*GEOMETRIC, *(FITTED if fits[-1].priors else ()), *samples.heads]
    if fits[-1].priors:
        names += [f"FM_size,SHR+,{head}" for head in samples.heads]
    return {
        name: [
            fit if name.split(",")[0] in FITTED and not fit.priors else replace(fit, order=name)
            for fit in fits
        ]
        for name in names
    }


def propose_thresholds(samples: Samples, fits: Fits) -> tuple[Fits, Fits]:
    """With one threshold for all classes, and with one for each."""

    def with_threshold(fit: Calibration, value: float) -> Calibration:
        return fit.with_threshold(value)

    shared, by_class = [], []
    sweeps = _sweep(samples, fits, _THRESHOLDS, with_threshold, "Trying thresholds")
    for fit, counts in zip(fits, sweeps, strict=True):
        best = _best(_THRESHOLDS, counts, fit.score_threshold)
        own = {}
        for index, name in enumerate(fit.things):
            examples = true_segments(counts[0, index])
            trust = examples / (examples + _HALFWAY_COUNT)
            alone = _best(_THRESHOLDS, counts[:, index : index + 1], best)
            own[name] = round(float(best + trust * (alone - best)), 3)
        shared.append(with_threshold(fit, best))
        by_class.append(replace(shared[-1], class_thresholds=own))
    return shared, by_class


def propose_erasing(samples: Samples, fits: Fits) -> Fits:
    def with_level(fit: Calibration, value: float) -> Calibration:
        return replace(fit, erase_below=value)

    sweeps = _sweep(samples, fits, _ERASING_LEVELS, with_level, "Trying erasing levels")
    return [
        with_level(fit, _best(_ERASING_LEVELS, counts, 0))
        for fit, counts in zip(fits, sweeps, strict=True)
    ]


def held_out_counts(samples: Samples, proposals: Sequence[Fits], title: str) -> np.ndarray:
    """(proposals, images, classes, 6), each image merged with the settings that never saw it."""
    return np.stack([counts for _, counts in samples.counts(proposals, title)], axis=1)


def _sweep(
    samples: Samples,
    fits: Fits,
    values: np.ndarray,
    apply: Callable[[Calibration, float], Calibration],
    title: str,
) -> np.ndarray:
    """(fits, values, classes, 6): the counts at each value, on the images that each fit may see."""
    variants = [[apply(fit, value) for fit in fits] for value in values.tolist()]
    by_fold = np.zeros((FOLDS + 1, len(values), len(samples.categories), 6))
    for fold, counts in samples.counts(variants, title):
        by_fold[fold] += counts
    return np.stack([np.delete(by_fold, fold, 0).sum(0) for fold in range(FOLDS + 1)])


def _best(values: np.ndarray, counts: np.ndarray, usual: float) -> float:
    """The value with the highest PQ. Of equals, `usual`, or else the safest: the middle one."""
    quality = panoptic_quality(counts)
    equals = values[quality >= quality.max() - 1e-9]
    return usual if usual in equals else float(equals[len(equals) // 2])
