"""PanopticFPN's own merge, as a function of Evidence."""

from dataclasses import dataclass

from detectron2.modeling.meta_arch.panoptic_fpn import combine_semantic_and_instance_outputs
from detectron2.modeling.postprocessing import sem_seg_postprocess

from panoptic_comp.fusion.canvas import area_scale, canvas_size, to_original_size
from panoptic_comp.fusion.instances import pasted_instances
from panoptic_comp.structures import Evidence, Panoptic, Segment


@dataclass(frozen=True)
class StockMerge:
    """Takes semantic logits at stride 1, with index 0 for all things."""

    num_things: int
    score_thresh: float
    overlap_thresh: float
    min_stuff_area: int

    def __call__(self, evidence: Evidence) -> Panoptic:
        size = canvas_size(evidence)
        semantic = sem_seg_postprocess(evidence.semantic_logits, evidence.input_size, *size)
        ids, entries = combine_semantic_and_instance_outputs(
            pasted_instances(evidence.select(evidence.scores >= self.score_thresh), size),
            semantic.max(0).indices,
            self.overlap_thresh,
            max(1, self.min_stuff_area / area_scale(evidence)),
            self.score_thresh,
        )
        segments = [
            Segment(entry["id"], entry["category_id"], score=entry["score"])
            if entry["isthing"]
            else Segment(entry["id"], self.num_things + entry["category_id"] - 1)
            for entry in entries
        ]
        return to_original_size(ids.cpu().numpy(), segments, evidence.original_size)
