"""The size at which mergers work, and the way from there to the original image."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from panoptic_comp.structures import Evidence, Panoptic, Segment, Size

# Beyond this, and beyond the network's input, more pixels cost memory and add no detail.
_MAX_PIXELS = 2**22


def canvas_size(evidence: Evidence) -> Size:
    height, width = evidence.original_size
    limit = max(_MAX_PIXELS, math.prod(evidence.input_size))
    scale = min(1.0, math.sqrt(limit / (height * width)))
    return max(1, round(height * scale)), max(1, round(width * scale))


def area_scale(evidence: Evidence) -> float:
    """Pixels of the original image for each pixel of the canvas."""
    return math.prod(evidence.original_size) / math.prod(canvas_size(evidence))


def to_original_size(ids: Tensor, segments: Sequence[Segment], evidence: Evidence) -> Panoptic:
    height, width = evidence.original_size
    small = ids.cpu().numpy().astype(np.int32)
    return Panoptic(
        cv2.resize(small, (width, height), interpolation=cv2.INTER_NEAREST_EXACT), tuple(segments)
    )
