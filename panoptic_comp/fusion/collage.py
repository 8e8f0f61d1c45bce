"""What the greedy merge lays together: each thing's hard mask, over a map of the stuff.

Shapes: N things, (H, W) pixels of the canvas.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from panoptic_comp.fusion.canvas import canvas_size, semantic_positions
from panoptic_comp.fusion.erasing import region_confidence
from panoptic_comp.ops.enlarged_logits import highest_logits, highest_probabilities
from panoptic_comp.structures import Evidence, Size

NO_STUFF = -1


class Cutout(NamedTuple):
    category: int
    score: float
    window: tuple[slice, slice]  # the least that holds the mask
    mask: np.ndarray  # bool, over the window

    def overlap(self, other: "Cutout") -> int:
        """The pixels that the two masks share."""
        return int(np.count_nonzero(self._within(other.window) & other._within(self.window)))

    def _within(self, window: tuple[slice, slice]) -> np.ndarray:
        rows, columns = (
            slice(max(0, span.start - own.start), max(0, span.stop - own.start))
            for span, own in zip(window, self.window, strict=True)
        )
        return self.mask[rows, columns]


@dataclass(frozen=True, eq=False)
class Collage:
    cutouts: Sequence[Cutout]
    stuff: np.ndarray  # (H, W) int32 class indices, or NO_STUFF
    original_size: Size
    # (H, W): the mean probability of the region of stuff that each pixel belongs to.
    confidence: np.ndarray | None = None
    verdicts: Mapping[str, np.ndarray] = field(default_factory=dict)  # as in Evidence

    @cached_property
    def classes(self) -> np.ndarray:
        return np.array([cutout.category for cutout in self.cutouts], dtype=np.int64)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([cutout.score for cutout in self.cutouts], dtype=np.float64)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.array([np.count_nonzero(cutout.mask) for cutout in self.cutouts], dtype=np.int64)

    @cached_property
    def boxes(self) -> np.ndarray:
        """(N, 4) x0, y0, x1, y1."""
        windows = (cutout.window for cutout in self.cutouts)
        return np.array([[x.start, y.start, x.stop, y.stop] for y, x in windows]).reshape(-1, 4)


def cut_out(
    mask: np.ndarray, category: int, score: float, top: int = 0, left: int = 0
) -> Cutout | None:
    """From a mask whose corner is at (`top`, `left`) on the canvas; None if it is empty."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return None
    y0, y1, x0, x1 = int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1
    window = slice(top + y0, top + y1), slice(left + x0, left + x1)
    return Cutout(category, score, window, np.array(mask[y0:y1, x0:x1], dtype=bool, order="C"))


@torch.no_grad()
def collage_of(evidence: Evidence, stuff_classes: range, with_confidence: bool) -> Collage:
    """The last of the semantic channels are those of `stuff_classes`."""
    size = canvas_size(evidence)
    pasted = [
        _paste(probabilities, box, size, category, score)
        for probabilities, box, category, score in zip(
            evidence.mask_logits.float().sigmoid().cpu().numpy(),
            evidence.boxes_at(size).tolist(),
            evidence.classes.tolist(),
            evidence.scores.tolist(),
            strict=True,
        )
    ]
    kept = [row for row, cutout in enumerate(pasted) if cutout]
    verdicts = {name: v.cpu().numpy()[np.ix_(kept, kept)] for name, v in evidence.verdicts.items()}
    stuff, confidence = stuff_of(evidence, stuff_classes, with_confidence)
    return Collage(list(filter(None, pasted)), stuff, evidence.original_size, confidence, verdicts)


@torch.no_grad()
def stuff_of(
    evidence: Evidence, stuff_classes: range, with_confidence: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """A collage's `stuff` and `confidence`."""
    size = canvas_size(evidence)
    if not stuff_classes:
        return np.full(size, NO_STUFF, dtype=np.int32), None
    rows, columns = (math.ceil(length / evidence.semantic_stride) for length in evidence.input_size)
    logits = evidence.semantic_logits[:, :rows, :columns].float()  # without the padding
    positions = semantic_positions(evidence, size)
    channels = highest_logits(logits, *positions)[1].int()
    classes = channels.cpu().numpy() + (stuff_classes.stop - len(logits))
    stuff = np.where(classes >= stuff_classes.start, classes, NO_STUFF)
    if not with_confidence:
        return stuff, None
    probabilities = highest_probabilities(logits, *positions).cpu().numpy()
    return stuff, region_confidence(stuff, probabilities, size[0] / evidence.input_size[0])


def _paste(
    probabilities: np.ndarray, box: Sequence[float], size: Size, category: int, score: float
) -> Cutout | None:
    """As Detectron2 pastes: probabilities, which fade to 0 past the box, cut at one half."""
    x0, y0, x1, y1 = box
    top, left = max(0, math.floor(y0)), max(0, math.floor(x0))
    bottom, right = min(size[0], math.ceil(y1)), min(size[1], math.ceil(x1))
    if not (y0 < y1 and x0 < x1 and top < bottom and left < right):
        return None
    rows = _tents(np.arange(top, bottom), y0, y1, probabilities.shape[0])
    columns = _tents(np.arange(left, right), x0, x1, probabilities.shape[1])
    return cut_out(rows @ probabilities @ columns.T >= 0.5, category, score, top, left)


def _tents(pixels: np.ndarray, low: float, high: float, cells: int) -> np.ndarray:
    """(pixels, cells) weights that interpolate between cells spread from `low` to `high`."""
    positions = (pixels + 0.5 - low) * (cells / (high - low)) - 0.5
    return (1 - abs(positions[:, None] - np.arange(cells))).clip(min=0).astype(np.float32)
