"""The greedy merge: things by score, each laid over or under the others as an order says."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from panoptic_comp.fusion.orders import DEFAULT_ORDER, Order, build_order
from panoptic_comp.fusion.pasted_masks import NO_STUFF, PastedMasks, paste_evidence
from panoptic_comp.fusion.segments import number_segments
from panoptic_comp.structures import VOID, Evidence, Panoptic, Segment


@dataclass(frozen=True, eq=False)
class GreedyMerge:
    """In score order and without erasing, it is Detectron2's merge."""

    thresholds: Sequence[float] | np.ndarray  # the least score, for each thing class
    order: Order = field(default_factory=lambda: build_order(DEFAULT_ORDER))
    # A thing is rejected if more than this share of it would be hidden.
    overlap_thresh: float = 0.5
    # In pixels of the original image. None is 4096, or a 64th of the image if that is less.
    min_stuff_area: int | None = 4096
    # A region of stuff whose mean probability is lower becomes void.
    erase_below: float = 0.0

    def __call__(self, evidence: Evidence) -> Panoptic:
        return self.merge(paste_evidence(evidence, self.thresholds, self.erase_below > 0))

    def merge(self, masks: PastedMasks) -> Panoptic:
        claims, placed = self._place_things(masks)
        things = [masks.things[row] for row in placed]
        candidates = [
            Segment(VOID, t.category, score=t.score, detection=t.detection) for t in things
        ]

        _, stuff, confidence = masks.stuff_runs
        if self.erase_below and confidence is not None:
            stuff = np.where(confidence < self.erase_below, NO_STUFF, stuff)
        stuff_classes = np.flatnonzero(np.bincount(stuff + 1)[1:])
        candidates += [Segment(VOID, category) for category in stuff_classes.tolist()]
        owner_of_class = np.full(stuff.max() + 2, len(candidates))  # the last is for NO_STUFF
        owner_of_class[stuff_classes] = np.arange(len(things), len(candidates))

        owners = np.where(claims > 0, claims - 1, masks.by_run(owner_of_class[stuff]))
        least = self.min_stuff_area
        least_stuff = min(4096, math.prod(masks.original_size) / 64) if least is None else least
        sizes = masks.size, masks.original_size
        return number_segments(owners, masks.lengths, candidates, least_stuff, *sizes)

    def _place_things(self, masks: PastedMasks) -> tuple[np.ndarray, list[int]]:
        """The rows that were placed and, for each run, its owner's place among them, from 1."""
        claims = np.zeros(len(masks.lengths), dtype=np.int64)
        placed: list[int] = []
        is_in_front = self.order(masks) > 0
        # By claim, whether each thing would take a run from it. Any thing takes unclaimed runs.
        takes = np.ones((len(masks.things), len(masks.things) + 1), dtype=bool)
        # Thresholds are compared in single precision, as a model's scores have it.
        least_scores = np.asarray(self.thresholds, np.float32)[masks.classes]
        is_confident = masks.scores.astype(np.float32) >= least_scores
        rows = np.argsort(-masks.scores, kind="stable")
        for row in rows[is_confident[rows]].tolist():
            runs, area = masks.runs[row], masks.areas[row]
            visible = runs[takes[row][claims[runs]]]
            if (area - masks.lengths[visible].sum()) / area <= self.overlap_thresh:
                placed.append(row)
                claims[visible] = len(placed)
                takes[:, len(placed)] = is_in_front[:, row]
        return claims, placed
