"""The gain in PQ between two sets of counts on the same images, with its noise."""

from dataclasses import dataclass

import numpy as np

from panoptic_comp.evaluation.bootstrap import interval, resampled_weights
from panoptic_comp.evaluation.quality import panoptic_quality


@dataclass(frozen=True)
class Gain:
    PQ: float
    gain: float
    low: float  # the 95% interval of the gain
    high: float
    standard_error: float

    @property
    def helps(self) -> bool:
        """The best of several useless settings also gains a little, so 0 is too low a bar."""
        return self.gain > self.standard_error + 1e-9


def measure_gain(before: np.ndarray, after: np.ndarray, classes: slice = slice(None)) -> Gain:
    """By a paired bootstrap over (images, classes, 6) counts."""
    weights = np.vstack([np.ones(len(before)), resampled_weights(len(before))])
    old, new = (panoptic_quality(np.tensordot(weights, c[:, classes], 1)) for c in (before, after))
    observed, *resampled = (new - old).tolist()
    return Gain(float(new[0]), observed, *interval(resampled), float(np.std(resampled)))
