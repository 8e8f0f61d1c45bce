"""Unknown erasing (Chen et al. 2019, 1.2.3): doubtful regions of stuff become void."""

import cv2
import numpy as np
from scipy import ndimage

# The report dilates 100 times with a filter of size 2, in pixels of the network's input.
_REACH = 101


def region_confidence(stuff: np.ndarray, probabilities: np.ndarray, scale: float) -> np.ndarray:
    """(H, W): the mean probability of each pixel's region; 0 where `stuff` is negative.

    A class's patches that touch once dilated are one region, so that a confident speck is judged
    with the doubtful patch beside it.

    Args:
        scale: pixels of these maps for each pixel of the network's input.
    """
    side = max(1, round(_REACH * scale))
    square = np.ones((side, side), dtype=np.uint8)
    confidence = np.zeros(stuff.shape, dtype=np.float32)
    for category, window in enumerate(ndimage.find_objects(stuff + 1)):
        if window is not None:
            own = stuff[window] == category
            regions = cv2.connectedComponents(cv2.dilate(own.view(np.uint8), square))[1][own]
            sums = np.bincount(regions, probabilities[window][own])
            confidence[window][own] = (sums / np.bincount(regions).clip(min=1))[regions]
    return confidence
