"""Detectron2's matching and sampling of boxes, for a whole batch at once.

Shapes: B images, N boxes in each, S samples.
"""

import torch
from detectron2.modeling.matcher import Matcher
from torch import Tensor

from panoptic_comp.modeling.targets import NONE, Targets
from panoptic_comp.ops.boxes import box_iou

IGNORED, BACKGROUND, FOREGROUND = -1, 0, 1


def nearest_things(boxes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """For (B, N, 4) boxes: the highest IoU with a thing of their image, and that thing."""
    best, slots = box_iou(boxes, targets.boxes[targets.slots]).max(2)
    return best, targets.slots.gather(1, slots)


def labels_by_iou(matcher: Matcher, ious: Tensor) -> Tensor:
    """IGNORED, BACKGROUND or FOREGROUND for each IoU."""
    labels = torch.full_like(ious, matcher.labels[0], dtype=torch.int8)
    for low, label in zip(matcher.thresholds[1:-1], matcher.labels[1:], strict=True):
        labels.masked_fill_(ious >= low, label)
    return labels


def match_boxes(matcher: Matcher, boxes: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """For (B, N, 4) boxes: their labels, and the foreground's things, with NONE for the rest."""
    ious, things = nearest_things(boxes, targets)
    labels = labels_by_iou(matcher, ious)
    return labels, things.where(labels == FOREGROUND, NONE)


def highest(priorities: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The (B, S) columns with the highest priorities, and whether each has one above 0."""
    best, columns = priorities.topk(min(count, priorities.shape[1]))
    return columns, best > 0


def tickets(is_eligible: Tensor) -> Tensor:
    """Random priorities from 1 to 2, and 0 for what is not eligible."""
    return (1 + torch.rand(is_eligible.shape, device=is_eligible.device)) * is_eligible


def sample_labels(labels: Tensor, count: int, foreground_share: float) -> tuple[Tensor, Tensor]:
    """At random: foreground up to its share, then background. The result is that of `highest`."""
    columns, is_real = highest(tickets(labels == FOREGROUND), int(count * foreground_share))
    return highest(tickets(labels == BACKGROUND).scatter_add_(1, columns, 3.0 * is_real), count)
