"""The bootstrap over images, behind every interval that we give."""

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 1000


def resampled_weights(count: int) -> np.ndarray:
    """(RESAMPLES, count): how often each image is drawn. The draws are the same at every call."""
    return np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)


def interval(draws: ArrayLike) -> tuple[float, float]:
    """The 95% interval of a figure's resampled values, of which those that are NaN do not count."""
    low, high = np.nanpercentile(np.asarray(draws, dtype=float), [2.5, 97.5]).tolist()
    return low, high
