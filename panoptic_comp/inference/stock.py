"""A stock `PanopticFPN` or Mask R-CNN as a source of Evidence."""

from typing import Any

import torch
from detectron2.modeling import PanopticFPN

from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.orders import build_order
from panoptic_comp.modeling.meta_arch.augmentation import original_size
from panoptic_comp.structures import Evidence


@torch.no_grad()
def stock_evidence(model: Any, inputs: dict[str, Any]) -> Evidence:
    """The image runs alone, since a batch's padding would change its result."""
    outputs = model.inference([inputs], do_postprocess=False)
    (found,), (semantic,) = outputs if isinstance(model, PanopticFPN) else (outputs, [None])
    return Evidence(
        found.pred_boxes.tensor,
        found.pred_classes,
        found.scores,
        found.pred_masks[:, 0].float().logit(eps=1e-7),
        input_size=found.image_size,
        original_size=original_size(inputs, found.image_size),
        semantic_logits=semantic,
        merged_things=True,
    )


def stock_merger(model: PanopticFPN) -> GreedyMerge:
    """It gives the pixels of the model's own merge."""
    return GreedyMerge(
        [model.combine_instances_score_thresh] * model.roi_heads.num_classes,
        build_order("score"),
        model.combine_overlap_thresh,
        model.combine_stuff_area_thresh,
    )
