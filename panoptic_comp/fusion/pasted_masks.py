"""What the greedy merge puts in order: the things' masks, over a map of the stuff.

Shapes: N things, R runs of pixels that lie in the same masks and on the same stuff.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panoptic_comp.fusion.canvas import Canvas
from panoptic_comp.fusion.erasing import region_confidence
from panoptic_comp.fusion.run_lengths import Spans, cut_runs, ranges, runs_of, values_at
from panoptic_comp.ops.arrays import to_numpy
from panoptic_comp.ops.enlarged_logits import highest_logits
from panoptic_comp.structures import Evidence, Size

NO_STUFF = -1


class Thing(NamedTuple):
    category: int
    score: float
    spans: Spans
    detection: int | None = None  # its row in the Evidence


class StuffRuns(NamedTuple):
    starts: np.ndarray
    classes: np.ndarray  # class indices, or NO_STUFF
    # The mean probability of the region of stuff that each run belongs to.
    confidence: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class PastedMasks:
    things: Sequence[Thing]  # none is empty
    stuff_runs: StuffRuns
    size: Size  # of the canvas
    original_size: Size
    occlusion_logits: Mapping[str, np.ndarray] = field(default_factory=dict)  # as in Evidence

    @cached_property
    def classes(self) -> np.ndarray:
        return np.array([thing.category for thing in self.things], dtype=np.int64)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([thing.score for thing in self.things], dtype=np.float64)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.array([self.lengths[runs].sum() for runs in self.runs], dtype=np.int64)

    @cached_property
    def boxes(self) -> np.ndarray:
        """(N, 4) x0, y0, x1, y1, tight around the masks."""
        corners = []
        for thing in self.things:
            ys, xs = np.divmod(thing.spans - [0, 1], self.size[1])
            corners.append([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        return np.array(corners).reshape(-1, 4)

    @property
    def runs(self) -> list[np.ndarray]:
        """For each thing, the runs that make up its mask."""
        return self._cut[1]

    @cached_property
    def lengths(self) -> np.ndarray:
        """(R,) in pixels."""
        return np.diff(self._cut[0])

    def by_run(self, values: np.ndarray) -> np.ndarray:
        """(R,), from a value for each of `stuff_runs`."""
        return values_at(self._cut[0][:-1], self.stuff_runs.starts, values)

    def pixels(self, row: int) -> np.ndarray:
        """A thing's pixels, as indices into the flattened canvas."""
        return ranges(*self.things[row].spans.T)

    def overlaps(self, row: int, others: Sequence[int]) -> np.ndarray:
        """The pixels that a thing shares with each of some others."""
        own = np.zeros_like(self.lengths)
        own[self.runs[row]] = self.lengths[self.runs[row]]
        return np.array([own[self.runs[other]].sum() for other in others], dtype=np.int64)

    @cached_property
    def _cut(self) -> tuple[np.ndarray, list[np.ndarray]]:
        return cut_runs([self.stuff_runs.starts], [t.spans for t in self.things], self.size)


def paste_evidence(
    evidence: Evidence, thresholds: Sequence[float] | np.ndarray, with_confidence: bool
) -> PastedMasks:
    """Paste the detections that reach their thing class's threshold, and find the stuff."""
    canvas = Canvas(evidence)
    rows = np.flatnonzero(canvas.scores >= np.asarray(thresholds, np.float32)[canvas.classes])
    things = [
        Thing(int(canvas.classes[row]), float(canvas.scores[row]), spans, row)
        for row, spans in zip(rows.tolist(), canvas.mask_spans(rows), strict=True)
        if len(spans)
    ]
    kept = np.array([thing.detection for thing in things], dtype=np.int64)
    pairs = {n: to_numpy(x)[np.ix_(kept, kept)] for n, x in evidence.occlusion_logits.items()}
    stuff = _find_stuff(evidence, canvas, len(thresholds), with_confidence)
    return PastedMasks(things, stuff, canvas.size, evidence.original_size, pairs)


def _find_stuff(
    evidence: Evidence, canvas: Canvas, num_things: int, with_confidence: bool
) -> StuffRuns:
    if canvas.semantic_logits is None:
        return StuffRuns(np.array([0]), np.array([NO_STUFF]))
    rows, columns = (math.ceil(length / evidence.semantic_stride) for length in evidence.input_size)
    logits = canvas.semantic_logits[:, :rows, :columns]  # without the padding
    ys, xs = canvas.semantic_positions
    winners = highest_logits(logits, ys, xs, with_confidence)
    starts, channels = runs_of(winners.channels)
    first_stuff = 1 if evidence.merged_things else num_things
    classes = np.where(channels >= first_stuff, channels - first_stuff + num_things, NO_STUFF)
    if not with_confidence:
        return StuffRuns(starts, classes)
    scale = canvas.size[0] / evidence.input_size[0]
    return StuffRuns(*region_confidence(starts, classes, to_numpy(winners.probabilities), scale))
