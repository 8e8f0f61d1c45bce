"""UPSNet's parameter-free panoptic head at test time (Sarkaar 2020, 3.1.4 and 3.2.1).

The result is the argmax over one channel for each stuff class, one for each instance (S + I,
both 0 outside its box) and one for "unknown". The channels are never built: a running maximum
inside each box gives the same pixels in a fraction of the time and memory.

Where an instance wins with that 0, far from its box, the pixel is void and not part of it.
"""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import torch
from detectron2.layers import nms
from torch import Tensor

from panoptic_comp.fusion.canvas import (
    area_scale,
    canvas_size,
    semantic_positions,
    to_original_size,
)
from panoptic_comp.ops.enlarged_logits import highest_logits
from panoptic_comp.ops.resample import centres, resample
from panoptic_comp.structures import VOID, Evidence, Panoptic, Segment, Size


class _Instance(NamedTuple):
    category: int
    score: float
    window: tuple[slice, slice]  # the pixels whose centres are in its box
    mask_logits: Tensor  # I, over the window


class _SemanticMaxima(NamedTuple):
    """Each (H, W)."""

    thing_logit: Tensor
    stuff_logit: Tensor
    stuff_index: Tensor  # counted from the first stuff class


@dataclass(frozen=True)
class PanopticHead:
    num_things: int
    score_thresh: float = 0.6
    nms_thresh: float = 0.5
    overlap_thresh: float = 0.3
    min_stuff_area: int = 4096

    @torch.no_grad()
    def __call__(self, evidence: Evidence) -> Panoptic:
        size = canvas_size(evidence)
        num_stuff = len(evidence.semantic_logits) - self.num_things
        instances = self._prune(self._confident(evidence), size)
        semantic = self._semantic_maxima(evidence, size)
        winner_logit, winner, semantic_share = _best_instances(evidence, instances, size)

        # Channels: the stuff, the instances, then unknown. The first of equals wins.
        unknown = num_stuff + len(instances)
        # With no stuff classes, the 0 in their place stands for the unlabelled background.
        background = semantic.stuff_index if num_stuff else unknown
        channel = torch.where(winner_logit > semantic.stuff_logit, num_stuff + winner, background)
        best_logit = torch.maximum(winner_logit, semantic.stuff_logit)
        channel[semantic.thing_logit - semantic_share > best_logit] = unknown
        if num_stuff:
            channel = _vote(channel, semantic, num_stuff, len(instances))
        return self._segments(channel, instances, evidence)

    def _confident(self, evidence: Evidence) -> Evidence:
        """In score order."""
        evidence = evidence.select(evidence.scores > self.score_thresh)
        return evidence.select(nms(evidence.boxes, evidence.scores, self.nms_thresh))

    def _prune(self, evidence: Evidence, size: Size) -> list[_Instance]:
        """Drop the masks that are empty, or that better masks of their class already cover."""
        device = evidence.boxes.device
        covered: dict[int, Tensor] = {}
        candidates, verdicts = [], []
        for (x0, y0, x1, y1), category, score, logits in zip(
            evidence.boxes_at(size).tolist(),
            evidence.classes.tolist(),
            evidence.scores.tolist(),
            evidence.mask_logits,
            strict=True,
        ):
            window = rows, columns = _pixels(y0, y1, size[0]), _pixels(x0, x1, size[1])
            if rows.start >= rows.stop or columns.start >= columns.stop:
                continue
            ys = (centres(rows.start, rows.stop, device) - y0) * (logits.shape[0] / (y1 - y0))
            xs = (centres(columns.start, columns.stop, device) - x0) * (logits.shape[1] / (x1 - x0))
            pasted = resample(logits, ys, xs)
            mask = pasted > 0
            if category not in covered:
                covered[category] = torch.zeros(size, dtype=torch.bool, device=device)
            # Left a tensor, so that a GPU is not waited for. An empty mask's NaN fails the test.
            overlap = (mask & covered[category][window]).count_nonzero() / mask.count_nonzero()
            verdicts.append(overlap <= self.overlap_thresh)
            covered[category][window].logical_or_(mask & verdicts[-1])
            candidates.append(_Instance(category, score, window, pasted))
        return list(compress(candidates, torch.stack(verdicts).tolist() if verdicts else []))

    def _semantic_maxima(self, evidence: Evidence, size: Size) -> _SemanticMaxima:
        logits, positions = evidence.semantic_logits, semantic_positions(evidence, size)
        things, stuff = logits[: self.num_things], logits[self.num_things :]
        thing_logit = logits.new_full(size, -math.inf)
        if len(things):
            thing_logit = highest_logits(things, *positions)[0]
        if not len(stuff):
            stuff = torch.zeros_like(logits[:1])
        return _SemanticMaxima(thing_logit, *highest_logits(stuff, *positions))

    def _segments(
        self, channel: Tensor, instances: list[_Instance], evidence: Evidence
    ) -> Panoptic:
        """Number what is left. Unknown pixels and small stuff become void."""
        stuff = range(self.num_things, len(evidence.semantic_logits))
        candidates: list[tuple[int, float | None]] = [(category, None) for category in stuff]
        candidates += [(instance.category, instance.score) for instance in instances]
        areas = channel.flatten().bincount(minlength=len(candidates) + 1).tolist()
        least_stuff = self.min_stuff_area / area_scale(evidence)
        id_of_channel = [VOID] * (len(candidates) + 1)
        segments: list[Segment] = []
        for index, (category, score) in enumerate(candidates):
            if areas[index] and (category < self.num_things or areas[index] >= least_stuff):
                id_of_channel[index] = len(segments) + 1
                segments.append(Segment(len(segments) + 1, category, score=score))
        ids = channel.new_tensor(id_of_channel)[channel]
        return to_original_size(ids.cpu().numpy(), segments, evidence.original_size)


def _best_instances(
    evidence: Evidence, instances: list[_Instance], size: Size
) -> tuple[Tensor, Tensor, Tensor]:
    """For each pixel: max(S + I), the instance that has it, and max(S).

    Where the maximum is the 0 outside a box, the instance is one past the last: unknown.
    """
    ys, xs = semantic_positions(evidence, size)
    best = ys.new_full(size, -math.inf)
    winner = torch.zeros_like(best, dtype=torch.int64)
    if not instances:
        return best, winner, torch.zeros_like(best)

    best_semantic = best.clone()
    boxes_over = winner.clone()
    for index, (category, _, window, mask_logits) in enumerate(instances):
        semantic = resample(evidence.semantic_logits[category], ys[window[0]], xs[window[1]])
        logits = semantic + mask_logits
        winner[window].masked_fill_(logits > best[window], index)
        best[window].clamp_(min=logits)
        best_semantic[window].clamp_(min=semantic)
        boxes_over[window] += 1

    has_zero = boxes_over < len(instances)
    winner[has_zero & (best < 0)] = len(instances)
    floor = torch.where(has_zero, 0, -math.inf)
    return best.clamp_(min=floor), winner, best_semantic.clamp_(min=floor)


def _vote(channel: Tensor, semantic: _SemanticMaxima, num_stuff: int, count: int) -> Tensor:
    """Give an instance to the stuff class that the semantic head sees in half or more of it."""
    channels = num_stuff + count + 1
    ballot = torch.where(
        semantic.stuff_logit > semantic.thing_logit, semantic.stuff_index, num_stuff
    )
    votes = (channel * (num_stuff + 1) + ballot).flatten()
    votes = votes.bincount(minlength=channels * (num_stuff + 1)).view(channels, -1)
    most, favourite = votes[:, :num_stuff].max(1)
    own = torch.arange(channels, device=channel.device)
    is_instance = (own >= num_stuff) & (own < num_stuff + count)
    return torch.where(is_instance & (2 * most >= votes.sum(1)), favourite, own)[channel]


def _pixels(low: float, high: float, length: int) -> slice:
    return slice(max(0, math.ceil(low - 0.5)), min(length, math.ceil(high - 0.5)))
