"""The thesis's instance head (Sarkaar 2020, 3.1.3).

Shapes: R RoIs, k cells a side, D channels.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, FastRCNNOutputLayers
from detectron2.modeling.poolers import ROIPooler
from detectron2.modeling.roi_heads import select_foreground_proposals
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.losses import binary_cross_entropy, cross_entropy
from panoptic_comp.modeling.roi_heads.classifier import BoxRegressionBranch, CompositionalClassifier
from panoptic_comp.modeling.roi_heads.classifier_sampling import ClassifierRoIs, ClassifierSampler
from panoptic_comp.modeling.roi_heads.mixture import default_components
from panoptic_comp.modeling.roi_heads.standard import UPSNetROIHeads


@ROI_HEADS_REGISTRY.register()
class CompositionalROIHeads(UPSNetROIHeads):
    """Classifies RoIs by their parts. Call `fit_mixture` before training it."""

    @configurable
    def __init__(
        self,
        *,
        classifier: CompositionalClassifier,
        sampler: ClassifierSampler,
        attention_loss_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            kwargs: as for `StandardROIHeads`. `box_head` gives the box deltas, and
                `box_predictor` only decodes and scores them: its own layers are removed.
        """
        super().__init__(**kwargs)
        del self.box_predictor.cls_score, self.box_predictor.bbox_pred
        self.classifier = classifier
        self.sampler = sampler
        self.attention_loss_weight = attention_loss_weight

    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours, head = cfg.PANOPTIC_COMP, cfg.MODEL.ROI_BOX_HEAD
        if not cfg.MODEL.MASK_ON:
            raise UserError("CompositionalROIHeads learns from masks. Set MODEL.MASK_ON True.")
        names, num_classes = cfg.MODEL.ROI_HEADS.IN_FEATURES, cfg.MODEL.ROI_HEADS.NUM_CLASSES
        side = head.POOLER_RESOLUTION
        lattice = ShapeSpec(channels=input_shape[names[0]].channels, height=side, width=side)
        scales = [1 / input_shape[name].stride for name in names]
        fc_dims = [head.FC_DIM] * head.NUM_FC
        return {
            "box_in_features": names,
            "box_pooler": ROIPooler(side, scales, head.POOLER_SAMPLING_RATIO, head.POOLER_TYPE),
            "box_head": BoxRegressionBranch(
                lattice,
                num_boxes=1 if head.CLS_AGNOSTIC_BBOX_REG else num_classes,
                conv_dims=ours.BOX_BRANCH.CONV_DIMS,
                fc_dims=fc_dims,
            ),
            "box_predictor": FastRCNNOutputLayers(cfg, ShapeSpec(channels=1)),
            "classifier": CompositionalClassifier(
                lattice,
                num_classes=num_classes,
                components=ours.MIXTURE.COMPONENTS or default_components(num_classes),
                fc_dims=fc_dims,
                attention=ours.CLASSIFIER.ATTENTION,
            ),
            "sampler": ClassifierSampler(
                repeats=ours.CLASSIFIER.REPEATS,
                matched_proposals=ours.CLASSIFIER.MATCHED_PROPOSALS,
                background_per_foreground=ours.CLASSIFIER.BACKGROUND_PER_FOREGROUND,
                max_rois=ours.CLASSIFIER.MAX_ROIS,
            ),
            "attention_loss_weight": ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION,
        }

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return self.forward_with_given_boxes(features, self.detect(features, proposals)), {}
        assert targets is not None
        # A ground-truth box needs no correction, so boxes and masks learn from stock samples.
        sampled = self.label_and_sample_proposals(proposals, targets)
        return sampled, {
            **self._classifier_losses(features, proposals, targets),
            **self._box_losses(features, sampled),
            **self._forward_mask(features, sampled),
            **self._forward_keypoint(features, sampled),
        }

    def detect(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        lattice = self.box_features(features, [image.proposal_boxes for image in proposals])
        predictions = self.classifier(lattice)[0].float(), self.box_head(lattice).float()
        detections: list[Instances] = self.box_predictor.inference(predictions, proposals)[0]
        return detections

    def _classifier_losses(
        self, features: dict[str, Tensor], proposals: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        samples = [self.sampler(*image) for image in zip(proposals, targets, strict=True)]
        logits, attention = self.classifier(self.box_features(features, [s.boxes for s in samples]))
        classes, masks = zip(*map(self._classifier_targets, samples, targets), strict=True)
        class_weight = self.box_predictor.loss_weight.get("loss_cls", 1.0)
        losses = {"loss_cls": class_weight * cross_entropy(logits, torch.cat(classes))}
        if attention is not None:
            loss = binary_cross_entropy(attention, torch.cat(masks))
            losses["loss_fg_attention"] = self.attention_loss_weight * loss
        return losses

    def _classifier_targets(self, rois: ClassifierRoIs, truth: Instances) -> tuple[Tensor, Tensor]:
        """(R,) classes, and (R, k, k) masks, which are empty for background."""
        count, side = len(rois.matches), self.box_pooler.output_size[0]
        classes = rois.matches.new_full((len(rois.boxes),), self.num_classes)
        masks = classes.new_zeros((len(classes), side, side), dtype=torch.bool)
        if count:
            classes[:count] = truth.gt_classes[rois.matches]
            masks[:count] = truth.gt_masks[rois.matches].crop_and_resize(
                rois.boxes.tensor[:count], side
            )
        return classes, masks

    def _box_losses(
        self, features: dict[str, Tensor], sampled: list[Instances]
    ) -> dict[str, Tensor]:
        """The stock loss, computed only on the foreground: background adds nothing to it."""
        foreground, _ = select_foreground_proposals(sampled, self.num_classes)
        boxes = [image.proposal_boxes for image in foreground]
        truth = [image.gt_boxes if len(image) else image.proposal_boxes for image in foreground]
        deltas = self.box_head(self.box_features(features, boxes)).float()
        classes = torch.cat([image.gt_classes for image in foreground])
        loss = self.box_predictor.box_reg_loss(
            Boxes.cat(boxes).tensor, Boxes.cat(truth).tensor, deltas, classes
        )
        share = len(classes) / max(sum(map(len, sampled)), 1)
        weight = self.box_predictor.loss_weight.get("loss_box_reg", 1.0)
        return {"loss_box_reg": weight * share * loss}
