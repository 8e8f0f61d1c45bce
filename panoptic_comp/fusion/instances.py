"""The detections of Evidence as Detectron2's `Instances`."""

from detectron2.modeling.postprocessing import detector_postprocess
from detectron2.structures import Boxes, Instances

from panoptic_comp.structures import Evidence, Size


def pasted_instances(evidence: Evidence, size: Size) -> Instances:
    """Detectron2's `Instances` in an image of `size`, with a whole bitmap for each mask."""
    instances = Instances(
        evidence.input_size,
        pred_boxes=Boxes(evidence.boxes.clone()),
        pred_classes=evidence.classes,
        scores=evidence.scores,
        pred_masks=evidence.mask_logits.sigmoid()[:, None],
    )
    return detector_postprocess(instances, *size)
