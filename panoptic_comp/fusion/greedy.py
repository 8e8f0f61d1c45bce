"""The greedy merge: things by score, each laid over or under the others as an order says."""

import math
from dataclasses import dataclass

import numpy as np

from panoptic_comp.fusion.canvas import to_original_size
from panoptic_comp.fusion.collage import NO_STUFF, Collage, collage_of
from panoptic_comp.fusion.orders import Order
from panoptic_comp.structures import VOID, Evidence, Panoptic, Segment


@dataclass(frozen=True, eq=False)
class GreedyMerge:
    """In score order and without erasing, it is Detectron2's merge."""

    thresholds: np.ndarray  # the least score, for each thing class
    stuff_classes: range
    order: Order
    # A thing is rejected if more than this share of it would be hidden.
    overlap_thresh: float = 0.5
    # In pixels of the original image. None is 4096, or a 64th of the image if that is less.
    min_stuff_area: int | None = 4096
    erase_below: float = 0.0

    def __call__(self, evidence: Evidence) -> Panoptic:
        thresholds = evidence.scores.new_tensor(self.thresholds)
        confident = evidence.select(evidence.scores >= thresholds[evidence.classes])
        return self.merge(collage_of(confident, self.stuff_classes, self.erase_below > 0))

    def merge(self, collage: Collage) -> Panoptic:
        # Each pixel's claim: 0 for none, then the things that were placed, then the stuff classes.
        claims, placed = self._place_things(collage)
        stuff = collage.stuff
        if self.erase_below and collage.confidence is not None:
            stuff = np.where(collage.confidence < self.erase_below, NO_STUFF, stuff)
        shift = 1 + len(placed) - self.stuff_classes.start
        np.add(stuff, shift, out=claims, where=(claims == 0) & (stuff != NO_STUFF))

        candidates: list[tuple[int, float | None, float]] = [
            (collage.cutouts[row].category, collage.cutouts[row].score, 1) for row in placed
        ]
        least_stuff = self._least_stuff(collage)
        candidates += [(category, None, least_stuff) for category in self.stuff_classes]
        areas = np.bincount(claims.ravel(), minlength=len(candidates) + 1)
        id_of_claim = np.full(len(areas), VOID, dtype=np.int32)
        segments: list[Segment] = []
        for claim, (category, score, least) in enumerate(candidates, 1):
            if areas[claim] >= least:
                id_of_claim[claim] = len(segments) + 1
                segments.append(Segment(len(segments) + 1, category, score=score))
        return to_original_size(id_of_claim[claims], segments, collage.original_size)

    def _place_things(self, collage: Collage) -> tuple[np.ndarray, list[int]]:
        """The rows that were placed, and a map of their places in that list, counted from 1."""
        claims = np.zeros(collage.stuff.shape, dtype=np.int32)
        placed: list[int] = []
        is_in_front = self.order(collage) > 0
        # In single precision, as a model's scores are.
        least_scores = self.thresholds[collage.classes].astype(np.float32)
        is_confident = collage.scores.astype(np.float32) >= least_scores
        rows = np.argsort(-collage.scores, kind="stable")
        for row in rows[is_confident[rows]].tolist():
            _, _, window, mask = collage.cutouts[row]
            visible = mask & np.append(True, is_in_front[row, placed])[claims[window]]
            area = collage.areas[row]
            if (area - np.count_nonzero(visible)) / area <= self.overlap_thresh:
                placed.append(row)
                np.copyto(claims[window], len(placed), where=visible)
        return claims, placed

    def _least_stuff(self, collage: Collage) -> float:
        """In pixels of the canvas."""
        image = math.prod(collage.original_size)
        area = min(4096, image / 64) if self.min_stuff_area is None else self.min_stuff_area
        return max(1, area * collage.stuff.size / image)
