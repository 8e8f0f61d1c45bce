"""Evidence and its panoptic map, in the form that Detectron2's tools expect of a model."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling.postprocessing import sem_seg_postprocess
from detectron2.structures import Boxes, Instances
from torch import Tensor

from panoptic_comp.fusion.canvas import Canvas
from panoptic_comp.structures import Evidence, Panoptic


def dense_outputs(evidence: Evidence, panoptic: Panoptic, num_things: int) -> dict[str, Any]:
    """A stuff segment's `category_id` is its channel of `sem_seg`."""
    stuff_shift = 1 - num_things if evidence.merged_things else 0
    segments_info = [
        {
            "id": segment.id,
            "category_id": segment.category + (segment.category >= num_things) * stuff_shift,
            "isthing": segment.category < num_things,
            **({} if segment.score is None else {"score": segment.score}),
        }
        for segment in panoptic.segments
    ]
    semantic = semantic_at_input_size(evidence, num_things)
    if evidence.input_size != evidence.original_size:
        semantic = sem_seg_postprocess(semantic, evidence.input_size, *evidence.original_size)
    return {
        "instances": pasted_instances(evidence),
        "sem_seg": semantic,
        "panoptic_seg": (torch.from_numpy(panoptic.ids).to(semantic.device), segments_info),
    }


def semantic_at_input_size(evidence: Evidence, num_things: int) -> Tensor:
    """(C, H, W) logits. A model without a semantic head gives zeros for its thing classes."""
    (height, width), logits = evidence.input_size, evidence.semantic_logits
    if logits is None:
        return evidence.scores.new_zeros(1 if evidence.merged_things else num_things, height, width)
    if evidence.semantic_stride > 1:
        logits = F.interpolate(logits[None], None, evidence.semantic_stride, "bilinear")[0]
    return logits[:, :height, :width]


def raw_instances(evidence: Evidence) -> Instances:
    """In pixels of the input, with each mask as (1, m, m) probabilities over its box."""
    return Instances(
        evidence.input_size,
        pred_boxes=Boxes(evidence.boxes),
        pred_classes=evidence.classes,
        scores=evidence.scores,
        pred_masks=evidence.mask_logits.sigmoid()[:, None],
    )


def pasted_instances(evidence: Evidence) -> Instances:
    """At the original size, with a whole bitmap for each mask, and without empty boxes."""
    size = evidence.original_size
    evidence = evidence.select(Boxes(evidence.boxes).nonempty())
    canvas, boxes = Canvas(evidence, size), Boxes(evidence.boxes_at(size))
    masks = evidence.scores.new_zeros(len(boxes), *size, dtype=torch.bool)
    for window in canvas.windows(np.arange(len(boxes))):
        rows = slice(window.first, window.first + len(window.rows))
        masks[rows, window.pixels[0], window.pixels[1]] = torch.as_tensor(
            canvas.pasted_masks(window)
        )
    boxes.clip(size)
    fields = {"pred_classes": evidence.classes, "scores": evidence.scores, "pred_masks": masks}
    return Instances(size, pred_boxes=boxes, **fields)
