"""The recommended instance head: compositional, and trained in one stage.

Shapes: R RoIs, k cells a side, D channels.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, FastRCNNOutputLayers
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Boxes, Instances
from torch import Tensor

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.losses import binary_cross_entropy, mask_targets
from panoptic_comp.modeling.roi_heads.mixture import default_components
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftCompositionalClassifier
from panoptic_comp.modeling.roi_heads.standard import UPSNetROIHeads

# The power of the proposal's score in a detection's. The class probability has the rest.
_PROPOSAL_SHARE = 0.25
# The mixture's loss takes one RoI in this many, which is plenty for its few parameters.
_MIXTURE_STRIDE = 8


@ROI_HEADS_REGISTRY.register()
class SoftCompositionalROIHeads(UPSNetROIHeads):
    @configurable
    def __init__(
        self, *, passes: int = 2, attention_loss_weight: float = 1.0, **kwargs: Any
    ) -> None:
        """
        Args:
            passes: how many times a box is looked at in testing, each time as last corrected.
            kwargs: as for `StandardROIHeads`. `box_head` is a `SoftCompositionalClassifier`, and
                `box_predictor` only decodes and scores its outputs: its own layers are removed.
        """
        super().__init__(**kwargs)
        del self.box_predictor.cls_score, self.box_predictor.bbox_pred
        self.passes = passes
        self.attention_loss_weight = attention_loss_weight

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours, head = cfg.PANOPTIC_COMP, cfg.MODEL.ROI_BOX_HEAD
        if not (cfg.MODEL.MASK_ON and head.CLS_AGNOSTIC_BBOX_REG and head.NUM_FC):
            raise UserError(
                "SoftCompositionalROIHeads needs MODEL.MASK_ON True and, in MODEL.ROI_BOX_HEAD, "
                "CLS_AGNOSTIC_BBOX_REG True and NUM_FC 1 or more."
            )
        names, num_classes = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        side = head.POOLER_RESOLUTION
        scales = [1 / input_shape[name].stride for name in names]
        return {
            "box_in_features": names,
            "box_pooler": ROIPooler(side, scales, head.POOLER_SAMPLING_RATIO, head.POOLER_TYPE),
            "box_head": SoftCompositionalClassifier(
                ShapeSpec(channels=input_shape[names[0]].channels, height=side, width=side),
                num_classes=num_classes,
                components=ours.MIXTURE.COMPONENTS or default_components(num_classes),
                fc_dims=[head.FC_DIM] * head.NUM_FC,
            ),
            "box_predictor": FastRCNNOutputLayers(cfg, ShapeSpec(channels=1)),
            "passes": ours.CLASSIFIER.PASSES,
            "attention_loss_weight": ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION,
        }

    @property
    def classifier(self) -> Any:
        return self.box_head

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        if self.training:
            return self._box_losses(features, proposals)
        predictor, counts = self.box_predictor, [len(image) for image in proposals]
        boxes, logits = [image.proposal_boxes for image in proposals], []
        for _ in range(max(self.passes, 1)):
            own, _, deltas = self.box_head(self.box_features(features, boxes))
            logits.append(own)
            moved = predictor.box2box_transform.apply_deltas(deltas, Boxes.cat(boxes).tensor)
            boxes = [Boxes(corners) for corners in moved.split(counts)]
            for image_boxes, image in zip(boxes, proposals, strict=True):
                image_boxes.clip(image.image_size)
        priors = torch.cat([image.objectness_logits for image in proposals]).float().sigmoid()
        probabilities = torch.stack(logits).mean(0).softmax(1)
        scores = probabilities ** (1 - _PROPOSAL_SHARE) * priors[:, None] ** _PROPOSAL_SHARE
        return fast_rcnn_inference(
            [image_boxes.tensor for image_boxes in boxes],
            scores.split(counts),
            [image.image_size for image in proposals],
            predictor.test_score_thresh,
            predictor.test_nms_thresh,
            predictor.test_topk_per_image,
        )[0]

    def _box_losses(
        self, features: dict[str, Tensor], sampled: list[Instances]
    ) -> dict[str, Tensor]:
        lattice = self.box_features(features, [image.proposal_boxes for image in sampled])
        logits, attention, deltas = self.box_head(lattice)
        is_thing = [image.gt_classes < self.num_classes for image in sampled]
        things = [image[rows] for image, rows in zip(sampled, is_thing, strict=True)]
        loss = binary_cross_entropy(
            attention[torch.cat(is_thing)], mask_targets(things, attention.shape[1])
        )
        return {
            **self.box_predictor.losses((logits, deltas), sampled),
            "loss_fg_attention": self.attention_loss_weight * loss,
            "loss_mixture": self.box_head.mixture.loss(lattice[::_MIXTURE_STRIDE]),
        }
