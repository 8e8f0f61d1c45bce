"""Detectron2's RoI heads, with what UPSNet needs of them: mask logits for any boxes."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from detectron2.structures import Boxes, Instances
from torch import Tensor

from panoptic_comp.modeling.pooler import PortableROIPooler
from panoptic_comp.modeling.roi_heads.mask_head import of_classes
from panoptic_comp.modeling.roi_heads.scoring_mask_head import ScoringMaskHead


@ROI_HEADS_REGISTRY.register()
class UPSNetROIHeads(StandardROIHeads):
    """`StandardROIHeads`, with the same parameters, and pooling that is fast on CPUs."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        arguments: dict[str, Any] = super().from_config(cfg, input_shape)
        scales = [1 / input_shape[name].stride for name in cfg.MODEL.ROI_HEADS.IN_FEATURES]
        heads = {"box_pooler": cfg.MODEL.ROI_BOX_HEAD, "mask_pooler": cfg.MODEL.ROI_MASK_HEAD}
        for pooler, head in heads.items():
            if pooler in arguments and head.POOLER_TYPE == "ROIAlignV2":
                arguments[pooler] = PortableROIPooler(
                    head.POOLER_RESOLUTION, scales, head.POOLER_SAMPLING_RATIO
                )
        weights = cfg.PANOPTIC_COMP.LOSS_WEIGHTS
        for predictor in arguments.get("box_predictors") or [arguments["box_predictor"]]:
            predictor.loss_weight["loss_cls"] = weights.CLASS
            predictor.register_forward_hook(_in_fp32)
        if "mask_head" in arguments:
            arguments["mask_head"].loss_weight = weights.MASK
        return arguments

    def detect(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        """Boxes, classes and scores, without masks."""
        detections: list[Instances] = self._forward_box(features, proposals)
        return detections

    def segment(self, features: dict[str, Tensor], found: list[Instances]) -> list[Tensor]:
        """The detections' mask logits. A head that scores its masks also changes their scores."""
        boxes = [image.pred_boxes for image in found]
        if isinstance(self.mask_head, ScoringMaskHead):
            return self.mask_head.rescore(self.mask_features(features, boxes), found)
        return self.mask_logits(features, boxes, [image.pred_classes for image in found])

    def box_features(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        """(R, D, k, k) features of all the images' boxes."""
        return self.box_pooler([features[name] for name in self.box_in_features], boxes)

    def mask_features(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        return self.mask_pooler([features[name] for name in self.mask_in_features], boxes)

    def mask_logits(
        self, features: dict[str, Tensor], boxes: list[Boxes], classes: list[Tensor]
    ) -> list[Tensor]:
        """For each image, (N, m, m) fp32 logits of each box's class."""
        chosen = of_classes(self.all_mask_logits(features, boxes).float(), torch.cat(classes))
        return list(chosen.split([len(image_boxes) for image_boxes in boxes]))

    def all_mask_logits(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        """(R, classes or 1, m, m), for all the images' boxes."""
        return self.mask_head.layers(self.mask_features(features, boxes))


class UPSNetCascadeROIHeads(UPSNetROIHeads, CascadeROIHeads):
    """The same for `CascadeROIHeads`."""


def _in_fp32(_: Any, inputs: Any, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """In bf16, confident detections would all get the same score."""
    return tuple(output.float() for output in outputs)
