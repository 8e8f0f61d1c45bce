"""The recommended instance head: compositional, and trained in one stage.

Shapes: B images, P proposals, K thing classes.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.losses import binary_cross_entropy
from panoptic_comp.modeling.roi_heads.box_outputs import (
    class_probabilities,
    decode_boxes,
    stock_head_shape,
)
from panoptic_comp.modeling.roi_heads.mixture import default_components
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftCompositionalClassifier
from panoptic_comp.modeling.roi_heads.standard import Features, Losses, UPSNetROIHeads
from panoptic_comp.modeling.rois import Proposals, RoIs, regions_of
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.boxes import clip_boxes

# The power of the proposal's score in a detection's. The class probability has the rest.
_PROPOSAL_SHARE = 0.25
# The mixture's loss takes one RoI in this many, which is plenty for its few parameters.
_MIXTURE_STRIDE = 8


@ROI_HEADS_REGISTRY.register()
class SoftCompositionalROIHeads(UPSNetROIHeads):
    """Its boxes are always class-agnostic."""

    @configurable
    def __init__(
        self,
        *,
        components: int = 0,
        passes: int = 2,
        attention_loss_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            components: of the mixture. 0 gives four for each class.
            passes: how many times a box is looked at in testing, each time as last corrected.
            kwargs: as for `StandardROIHeads`. Our classifier takes the place of `box_head`, with
                its dense widths. `box_predictor` keeps its settings, and loses its layers.
        """
        super().__init__(**kwargs)
        shape, fc_dims = stock_head_shape(kwargs["box_head"], self.box_pooler.output_size[0])
        if not (self.mask_on and fc_dims):
            raise UserError(
                "SoftCompositionalROIHeads needs MODEL.MASK_ON True, and MODEL.ROI_BOX_HEAD.NUM_FC "
                "1 or more."
            )
        self.box_head = SoftCompositionalClassifier(
            shape,
            num_classes=self.num_classes,
            components=components or default_components(self.num_classes),
            fc_dims=fc_dims,
        )
        del self.box_predictor.cls_score, self.box_predictor.bbox_pred
        self.passes = passes
        self.attention_loss_weight = attention_loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours = cfg.PANOPTIC_COMP
        return {
            **super().from_config(cfg, input_shape),
            "components": ours.MIXTURE.COMPONENTS,
            "passes": ours.CLASSIFIER.PASSES,
            "attention_loss_weight": ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION,
        }

    @property
    def classifier(self) -> SoftCompositionalClassifier:
        return self.box_head

    def predict_boxes(self, features: Features, proposals: Proposals) -> tuple[Tensor, Tensor]:
        boxes, logits = proposals.boxes, []
        for _ in range(max(self.passes, 1)):
            regions = regions_of(boxes)
            own, _, deltas = self.box_head(self.box_features(features, regions))
            logits.append(own)
            moved = decode_boxes(self.box_predictor, deltas, regions).view(boxes.shape)
            boxes = clip_boxes(moved, proposals.sizes[:, None])
        probabilities = class_probabilities(self.box_predictor, torch.stack(logits).mean(0))
        priors = proposals.logits.sigmoid().view(-1, 1)
        scores = probabilities ** (1 - _PROPOSAL_SHARE) * priors**_PROPOSAL_SHARE
        return boxes.view(-1, 1, 4), scores

    def box_losses(
        self, features: Features, proposals: Proposals, targets: Targets
    ) -> tuple[Losses, RoIs]:
        rois = self.sample(proposals, targets)
        box_features = self.box_features(features, rois.regions)
        logits, attention, deltas = self.box_head(box_features)
        masks = rois.foreground.true_masks(attention.shape[1])
        attention_loss = binary_cross_entropy(attention[rois.foreground_rows], masks)
        losses = {
            **self._predictor_losses(self.box_predictor, logits, deltas, rois),
            "loss_fg_attention": self.attention_loss_weight * attention_loss,
            "loss_mixture": self.box_head.mixture.loss(box_features[::_MIXTURE_STRIDE]),
        }
        return losses, rois
