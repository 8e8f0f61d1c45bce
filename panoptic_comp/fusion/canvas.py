"""The size at which mergers work, and the ways to it from the network and on to the image."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from panoptic_comp.ops.resample import centres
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


def semantic_positions(evidence: Evidence, size: Size) -> tuple[Tensor, Tensor]:
    """Where the canvas's rows and columns lie on the semantic logits."""
    ys, xs = (
        centres(0, length, evidence.semantic_logits.device)
        * (input_length / length / evidence.semantic_stride)
        for length, input_length in zip(size, evidence.input_size, strict=True)
    )
    return ys, xs


def to_original_size(ids: np.ndarray, segments: Sequence[Segment], size: Size) -> Panoptic:
    small = ids.astype(np.int32, copy=False)
    return Panoptic(
        cv2.resize(small, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT), tuple(segments)
    )
