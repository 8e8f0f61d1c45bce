"""Pooling the Evidence of several views or models of one image into one.

Shapes: N detections, m cells a side of a mask, C semantic channels.
"""

from dataclasses import replace

import torch
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, pairwise_iou
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from panoptic_comp.ops.resample import centres, paste, resample
from panoptic_comp.structures import Evidence


def mirrored(evidence: Evidence) -> Evidence:
    """The evidence of the image's mirror image."""
    width, logits = evidence.input_size[1], evidence.semantic_logits
    x0, y0, x1, y1 = evidence.boxes.unbind(1)
    if logits is not None:
        # The cells cannot simply be flipped, because the padding must stay on the right.
        ys, xs = (centres(0, length, logits) for length in logits.shape[1:])
        logits = resample(logits, ys, width / evidence.semantic_stride - xs)
    return replace(
        evidence,
        boxes=torch.stack([width - x1, y0, width - x0, y1], 1),
        mask_logits=evidence.mask_logits.flip(2),
        semantic_logits=logits,
    )


class EvidencePool:
    """Holds one running result, however much is added.

    Detections that NMS would merge are one object. It keeps the box of the most confident, and
    takes the mean of their masks, weighed by score. Its score is the mean over all that were asked,
    with 0 for one that missed it. Semantic logits are summed with their weights.
    """

    def __init__(self, nms_thresh: float, max_detections: int) -> None:
        self.nms_thresh = nms_thresh
        # In Detectron2's configs, a negative number means no limit.
        self.max_detections = max_detections if max_detections >= 0 else 2**30
        self._things: Evidence | None = None  # its scores are sums
        self._best_scores = torch.empty(0)
        self._voters = 0
        self._semantic: Evidence | None = None

    def add_things(self, evidence: Evidence) -> None:
        self._voters += 1
        if self._things is None:
            self._things = replace(evidence, semantic_logits=None)
            self._best_scores = evidence.scores
            return
        new = replace(evidence, boxes=evidence.boxes_at(self._things.input_size))
        places = self._places(self._things, new)
        things, best_scores = _joined(self._things, self._best_scores, new, places)
        # Twice the limit leaves room for those that later views may yet confirm.
        kept = things.scores.argsort(descending=True)[: 2 * self.max_detections]
        self._things, self._best_scores = things.select(kept), best_scores[kept]

    def add_semantic(self, evidence: Evidence, weights: Tensor | float) -> None:
        """`weights` is one number, or (C,). The first evidence sets the resolution."""
        logits, first = evidence.semantic_logits, self._semantic
        if logits is None:
            self._semantic = first or evidence
            return
        weights = torch.as_tensor(weights, device=logits.device).reshape(-1, 1, 1)
        if first is None or first.semantic_logits is None:
            self._semantic = replace(evidence, semantic_logits=weights * logits)
            return
        ys, xs = (
            centres(0, cells, logits)
            * (first.semantic_stride * new / old / evidence.semantic_stride)
            for cells, old, new in zip(
                first.semantic_logits.shape[1:], first.input_size, evidence.input_size, strict=True
            )
        )
        first.semantic_logits.addcmul_(weights, resample(logits, ys, xs))

    def result(self) -> Evidence:
        things, semantic = self._things, self._semantic
        assert things is not None and semantic is not None
        if self._voters > 1:
            kept = batched_nms(things.boxes, things.scores, things.classes, self.nms_thresh)
            things = things.select(kept[: self.max_detections])
        return replace(
            semantic,
            boxes=things.boxes_at(semantic.input_size),
            classes=things.classes,
            scores=things.scores / self._voters,
            mask_logits=things.mask_logits,
            occlusion_logits=things.occlusion_logits,
        )

    def _places(self, old: Evidence, new: Evidence) -> Tensor:
        """(N,): for each new detection, the row of the same object in `old`, or a row after it."""
        ious = pairwise_iou(Boxes(new.boxes), Boxes(old.boxes))
        ious = (ious * (ious > self.nms_thresh) * (new.classes[:, None] == old.classes)).cpu()
        rows, partners = map(torch.from_numpy, linear_sum_assignment(ious.numpy(), maximize=True))
        places = torch.full((len(ious),), -1)
        places[rows] = partners.where(ious[rows, partners] > 0, -1)
        places[places < 0] = len(old.scores) + torch.arange(int((places < 0).sum()))
        return places.to(new.boxes.device)


def _joined(
    old: Evidence, best_scores: Tensor, new: Evidence, places: Tensor
) -> tuple[Evidence, Tensor]:
    known = len(old.scores)
    is_fresh = places >= known
    boxes = torch.cat([old.boxes, new.boxes[is_fresh]])
    best_scores = torch.cat([best_scores, new.scores[is_fresh]])
    is_better = new.scores > best_scores[places]
    boxes[places[is_better]] = new.boxes[is_better]
    best_scores[places[is_better]] = new.scores[is_better]

    count, side = len(boxes), old.mask_logits.shape[-1]
    scores, masks = boxes.new_zeros(count), boxes.new_zeros(count, side, side)
    occlusion_logits = {
        name: boxes.new_zeros(count, count)
        for name in (*old.occlusion_logits, *new.occlusion_logits)
    }
    for part, rows in ((old, torch.arange(known, device=boxes.device)), (new, places)):
        scores[rows] += part.scores
        masks[rows] += part.scores[:, None, None] * _masks_in(part, boxes[rows], side)
        for name, pairs in part.occlusion_logits.items():
            occlusion_logits[name][rows[:, None], rows] += pairs
    joined = replace(
        old,
        boxes=boxes,
        classes=torch.cat([old.classes, new.classes[is_fresh]]),
        scores=scores,
        mask_logits=(masks / scores[:, None, None]).logit(eps=1e-6),
        occlusion_logits=occlusion_logits,
    )
    return joined, best_scores


def _masks_in(evidence: Evidence, boxes: Tensor, side: int) -> Tensor:
    """(N, side, side): the masks' probabilities over other boxes than their own."""
    start, stop = boxes[:, None].split(2, 2)
    xs, ys = (start + (stop - start) * (centres(0, side, boxes) / side)[:, None]).unbind(2)
    return paste(evidence.mask_logits.sigmoid(), evidence.boxes, ys, xs, fades=True)
