"""Evidence laid out on the pixels that mergers work with.

The work on pixels is done where the evidence is: by torch on a GPU, and by NumPy otherwise.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panoptic_comp.fusion.run_lengths import Spans, spans_of
from panoptic_comp.ops.arrays import Array, full_precision, like, sigmoid, take, to_numpy
from panoptic_comp.ops.resample import paste
from panoptic_comp.structures import Evidence, Size

# Beyond this, and beyond the network's input, more pixels cost memory and add no detail.
_MAX_PIXELS = 2**22
# A GPU pastes masks with up to this many pixels in all at once.
_GROUP_PIXELS = 2**27


class Window(NamedTuple):
    """Some detections, and a part of the canvas that holds their boxes."""

    first: int  # the place of the first among the detections that were asked for
    rows: Array  # (n,) in the evidence
    boxes: Array  # (n, 4) on the canvas
    pixels: tuple[slice, slice]
    ys: Array  # the centres of those pixels
    xs: Array


class Canvas:
    def __init__(self, evidence: Evidence, size: Size | None = None) -> None:
        self.size = size or canvas_size(evidence)
        self.classes = to_numpy(evidence.classes).astype(np.int64)
        self.scores = to_numpy(evidence.scores).astype(np.float32)
        boxes = to_numpy(evidence.boxes).astype(np.float32)
        self.boxes = replace(evidence, boxes=boxes).boxes_at(self.size)
        self.mask_logits = _working_array(evidence.mask_logits)
        semantic = evidence.semantic_logits
        self.semantic_logits: Array = None if semantic is None else _working_array(semantic)
        self.semantic_positions = [
            like(positions, self.mask_logits)
            for positions in semantic_positions(evidence, self.size)
        ]

    def windows(self, rows: np.ndarray) -> Iterator[Window]:
        """A CPU takes each detection inside its own box, and a GPU takes many at once."""
        is_on_host = isinstance(self.mask_logits, np.ndarray)
        step = 1 if is_on_host else max(1, _GROUP_PIXELS // math.prod(self.size))
        for first in range(0, len(rows), step):
            some = rows[first : first + step]
            boxes = self.boxes[some]
            low = np.ceil(boxes[:, 1::-1].min(0) - 0.5).clip(0, self.size).astype(int).tolist()
            high = np.ceil(boxes[:, :1:-1].max(0) - 0.5).clip(low, self.size).astype(int).tolist()
            ys, xs = (
                np.arange(*ends, dtype=np.float32) + 0.5 for ends in zip(low, high, strict=True)
            )
            if len(ys) and len(xs):
                pixels = slice(low[0], high[0]), slice(low[1], high[1])
                some, boxes, ys, xs = (
                    like(part, self.mask_logits) for part in (some, boxes, ys, xs)
                )
                yield Window(first, some, boxes, pixels, ys, xs)

    def pasted_logits(self, window: Window) -> Array:
        """(n, h, w), as UPSNet pastes them."""
        logits = take(self.mask_logits, window.rows, 0)
        with full_precision(logits):
            return paste(logits, window.boxes, window.ys, window.xs)

    def pasted_masks(self, window: Window) -> Array:
        """(n, h, w) bool, as Detectron2 pastes them: probabilities, cut at one half."""
        masks = sigmoid(take(self.mask_logits, window.rows, 0))
        with full_precision(masks):
            return paste(masks, window.boxes, window.ys, window.xs, fades=True) >= 0.5

    def mask_spans(self, rows: np.ndarray, by_logits: bool = False) -> list[Spans]:
        """The masks of those detections."""
        found = [np.zeros((0, 2), np.int64)] * len(rows)
        for window in self.windows(rows):
            masks = self.pasted_logits(window) > 0 if by_logits else self.pasted_masks(window)
            corner = window.pixels[0].start, window.pixels[1].start
            found[window.first : window.first + len(masks)] = spans_of(masks, corner, self.size[1])
        return found


def canvas_size(evidence: Evidence) -> Size:
    height, width = evidence.original_size
    limit = max(_MAX_PIXELS, math.prod(evidence.input_size))
    scale = min(1.0, math.sqrt(limit / (height * width)))
    return max(1, round(height * scale)), max(1, round(width * scale))


def semantic_positions(evidence: Evidence, size: Size) -> list[np.ndarray]:
    """Where the rows and the columns of a canvas of `size` lie on the semantic logits."""
    return [
        (np.arange(length, dtype=np.float32) + 0.5) * (seen / length / evidence.semantic_stride)
        for length, seen in zip(size, evidence.input_size, strict=True)
    ]


def is_on_gpu(x: Array) -> bool:
    return getattr(x, "is_cuda", False)


def _working_array(x: Array) -> Array:
    if not isinstance(x, np.ndarray):
        x = x.detach().float()
    return x if is_on_gpu(x) else to_numpy(x).astype(np.float32, copy=False)
