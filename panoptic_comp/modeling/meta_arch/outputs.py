"""Evidence and its panoptic map, in the form that Detectron2's tools expect of a model."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling.postprocessing import sem_seg_postprocess

from panoptic_comp.fusion.instances import pasted_instances
from panoptic_comp.structures import Evidence, Panoptic


def dense_outputs(
    evidence: Evidence, panoptic: Panoptic, num_things: int, merged_things: bool
) -> dict[str, Any]:
    """A stuff segment's `category_id` is its channel of `sem_seg`."""
    stuff_shift = 1 - num_things if merged_things else 0
    segments_info = [
        {
            "id": segment.id,
            "category_id": segment.category + (segment.category >= num_things) * stuff_shift,
            "isthing": segment.category < num_things,
            **({} if segment.score is None else {"score": segment.score}),
        }
        for segment in panoptic.segments
    ]
    semantic = F.interpolate(
        evidence.semantic_logits[None].contiguous(),
        scale_factor=evidence.semantic_stride,
        mode="bilinear",
    )[0]
    return {
        "instances": pasted_instances(evidence, evidence.original_size),
        "sem_seg": sem_seg_postprocess(semantic, evidence.input_size, *evidence.original_size),
        "panoptic_seg": (torch.from_numpy(panoptic.ids).to(semantic.device), segments_info),
    }
