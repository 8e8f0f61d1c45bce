"""UPSNet's parameter-free panoptic head at test time (Sarkaar 2020, 3.1.4 and 3.2.1).

The result is the argmax over one channel for each stuff class, one for each instance (S + I,
both 0 outside its box) and one for "unknown". The channels are never all built: a running maximum
gives the same pixels in a fraction of the time and memory.

Where an instance wins with that 0, far from its box, the pixel is void and not part of it.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.fusion.canvas import Canvas
from panoptic_comp.fusion.run_lengths import cut_runs, runs_of
from panoptic_comp.fusion.segments import number_segments
from panoptic_comp.ops.arrays import Array, first_maximum, like, namespace, take
from panoptic_comp.ops.enlarged_logits import highest_logits
from panoptic_comp.ops.resample import inside, resample
from panoptic_comp.structures import VOID, Evidence, Panoptic, Segment


@dataclass(frozen=True)
class PanopticHead:
    num_things: int
    score_thresh: float = 0.6
    nms_thresh: float = 0.5
    overlap_thresh: float = 0.3
    min_stuff_area: int = 4096

    def __call__(self, evidence: Evidence) -> Panoptic:
        if evidence.semantic_logits is None:
            # The masks then decide alone, against a background whose logit is 0.
            zeros = like(np.zeros((self.num_things, 1, 1), np.float32), evidence.mask_logits)
            evidence = replace(evidence, semantic_logits=zeros)
        elif evidence.merged_things:
            raise UserError("The panoptic head needs a channel for each class. Use GreedyMerge.")
        canvas = Canvas(evidence)
        stuff = range(self.num_things, len(canvas.semantic_logits))
        rows = self._prune(canvas, self._confident(canvas))

        starts, labels = runs_of(self._label_pixels(canvas, rows, len(stuff)))
        lengths = np.diff(starts, append=math.prod(canvas.size))
        owners = _vote(labels, lengths, len(stuff), len(rows))
        candidates = [Segment(VOID, category) for category in stuff] + [
            Segment(VOID, int(canvas.classes[row]), score=float(canvas.scores[row]), detection=row)
            for row in rows.tolist()
        ]
        sizes = canvas.size, evidence.original_size
        return number_segments(owners, lengths, candidates, self.min_stuff_area, *sizes)

    def _confident(self, canvas: Canvas) -> np.ndarray:
        """The rows that pass the threshold and class-agnostic NMS, in order of score."""
        rows = np.argsort(-canvas.scores, kind="stable")
        rows = rows[canvas.scores[rows] > np.float32(self.score_thresh)]
        low, high = canvas.boxes[rows, :2], canvas.boxes[rows, 2:]
        sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
        shared = sides.clip(min=0).prod(2)
        areas = shared.diagonal()
        suppresses = np.triu(shared > self.nms_thresh * (areas[:, None] + areas - shared), 1)
        is_kept = np.ones(len(rows), dtype=bool)
        for place in np.flatnonzero(suppresses.any(1)).tolist():
            is_kept &= ~(suppresses[place] & is_kept[place])
        return rows[is_kept]

    def _prune(self, canvas: Canvas, rows: np.ndarray) -> np.ndarray:
        """Drop the masks that are empty, or that better masks of their class already cover."""
        bounds, masks = cut_runs([], canvas.mask_spans(rows, by_logits=True), canvas.size)
        lengths = np.diff(bounds)
        covered = {category: np.zeros(len(lengths), bool) for category in set(canvas.classes[rows])}
        kept = []
        for row, runs in zip(rows, masks, strict=True):
            own, by_class = lengths[runs], covered[canvas.classes[row]]
            if len(runs) and own @ by_class[runs] / own.sum() <= self.overlap_thresh:
                by_class[runs] = True
                kept.append(row)
        return np.array(kept, dtype=np.int64)

    def _label_pixels(self, canvas: Canvas, rows: np.ndarray, num_stuff: int) -> Array:
        """(H, W): the winning channel times `num_stuff + 1`, plus the semantic head's own choice.

        The channels are the stuff, the instances, and then unknown. The first of equals wins. The
        semantic head's choice is a stuff class, or `num_stuff` for any thing.
        """
        logits, (ys, xs) = canvas.semantic_logits, canvas.semantic_positions
        xp, unknown = namespace(logits), num_stuff + len(rows)
        instance_logit, instance, semantic_share = _best_instances(canvas, rows)
        thing_logit = xp.full_like(instance_logit, -math.inf)
        if self.num_things:
            thing_logit = highest_logits(logits[: self.num_things], ys, xs).logits
        # With no stuff classes, a logit of 0 stands for the unlabelled background.
        stuff_logit, stuff, choice = xp.zeros_like(instance_logit), unknown, 0
        if num_stuff:
            stuff_logit, stuff, _ = highest_logits(logits[self.num_things :], ys, xs)
            choice = xp.where(stuff_logit > thing_logit, stuff, num_stuff)

        channel = xp.where(instance_logit > stuff_logit, num_stuff + instance, stuff)
        is_unknown = thing_logit - semantic_share > xp.maximum(instance_logit, stuff_logit)
        return xp.where(is_unknown, unknown, channel) * (num_stuff + 1) + choice


def _best_instances(canvas: Canvas, rows: np.ndarray) -> tuple[Array, Array, Array]:
    """For each pixel: max(S + I), the instance that has it, and max(S).

    Where the maximum is the 0 outside a box, the instance is one past the last: unknown.
    """
    logits, (ys, xs) = canvas.semantic_logits, canvas.semantic_positions
    xp = namespace(logits)
    best = xp.full_like(ys[:, None] + xs, -math.inf)
    winner = xp.zeros_like(best, dtype=xp.int32)
    if not len(rows):
        return best, winner, xp.zeros_like(best)

    best_semantic, boxes_over = xp.full_like(best, -math.inf), xp.zeros_like(winner)
    classes = like(canvas.classes, logits)
    for window in canvas.windows(rows):
        at, is_inside = window.pixels, inside(window.boxes, window.ys, window.xs)
        semantic = resample(take(logits, classes[window.rows], 0), ys[at[0]], xs[at[1]])
        semantic = xp.where(is_inside, semantic, -math.inf)
        best_semantic[at] = xp.maximum(best_semantic[at], xp.amax(semantic, 0))
        semantic += canvas.pasted_logits(window)
        highest, index = first_maximum(semantic)
        winner[at] = xp.where(highest > best[at], window.first + index, winner[at])
        best[at] = xp.maximum(best[at], highest)
        boxes_over[at] += is_inside.sum(0, dtype=xp.int32)

    has_zero = boxes_over < len(rows)
    is_beaten = has_zero & (best < 0)
    return (
        xp.where(is_beaten, 0, best),
        xp.where(is_beaten, len(rows), winner),
        xp.where(has_zero & (best_semantic < 0), 0, best_semantic),
    )


def _vote(labels: np.ndarray, lengths: np.ndarray, num_stuff: int, count: int) -> np.ndarray:
    """Each run's channel. An instance goes to the stuff class that holds half or more of it."""
    channels = np.arange(num_stuff + count + 1)
    if num_stuff:
        votes = np.bincount(labels, lengths, len(channels) * (num_stuff + 1))
        votes = votes.reshape(len(channels), -1)[num_stuff:-1]
        is_stuff = 2 * votes[:, :-1].max(1) >= votes.sum(1)
        channels[num_stuff:-1][is_stuff] = votes[is_stuff, :-1].argmax(1)
    return channels[labels // (num_stuff + 1)]
