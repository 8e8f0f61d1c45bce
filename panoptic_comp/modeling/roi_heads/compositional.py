"""The thesis's instance head (Sarkaar 2020, 3.1.3).

Shapes: R RoIs, k cells a side, D channels.
"""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import Tensor

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.losses import binary_cross_entropy
from panoptic_comp.modeling.roi_heads.box_outputs import box_loss, class_loss, stock_head_shape
from panoptic_comp.modeling.roi_heads.classifier import BoxRegressionBranch, CompositionalClassifier
from panoptic_comp.modeling.roi_heads.classifier_sampling import ClassifierSampler
from panoptic_comp.modeling.roi_heads.mixture import default_components
from panoptic_comp.modeling.roi_heads.standard import Features, Losses, UPSNetROIHeads
from panoptic_comp.modeling.rois import Proposals, RoIs
from panoptic_comp.modeling.targets import Targets


@ROI_HEADS_REGISTRY.register()
class CompositionalROIHeads(UPSNetROIHeads):
    """Classifies RoIs by their parts. Call `fit_mixture` before training it."""

    @configurable
    def __init__(
        self,
        *,
        components: int = 0,
        attention: bool = True,
        box_conv_dims: Sequence[int] = (128, 64),
        sampler: ClassifierSampler | None = None,
        attention_loss_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            components: of the mixture. 0 gives four for each class.
            attention: whether foreground attention weighs the posteriors.
            kwargs: as for `StandardROIHeads`. Our two branches take the place of `box_head`, with
                its dense widths. `box_predictor` keeps its settings, and loses its layers.
        """
        super().__init__(**kwargs)
        if not self.mask_on:
            raise UserError("CompositionalROIHeads learns from masks. Set MODEL.MASK_ON True.")
        shape, fc_dims = stock_head_shape(kwargs["box_head"], self.box_pooler.output_size[0])
        self.box_head = BoxRegressionBranch(
            shape,
            num_boxes=self.box_predictor.bbox_pred.out_features // 4,
            conv_dims=box_conv_dims,
            fc_dims=fc_dims,
        )
        del self.box_predictor.cls_score, self.box_predictor.bbox_pred
        self.classifier = CompositionalClassifier(
            shape,
            num_classes=self.num_classes,
            components=components or default_components(self.num_classes),
            fc_dims=fc_dims,
            attention=attention,
        )
        self.sampler = sampler or ClassifierSampler()
        self.attention_loss_weight = attention_loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours = cfg.PANOPTIC_COMP
        return {
            **super().from_config(cfg, input_shape),
            "components": ours.MIXTURE.COMPONENTS,
            "attention": ours.CLASSIFIER.ATTENTION,
            "box_conv_dims": ours.BOX_BRANCH.CONV_DIMS,
            "sampler": ClassifierSampler(
                repeats=ours.CLASSIFIER.REPEATS,
                matched_proposals=ours.CLASSIFIER.MATCHED_PROPOSALS,
                background_per_foreground=ours.CLASSIFIER.BACKGROUND_PER_FOREGROUND,
                max_rois=ours.CLASSIFIER.MAX_ROIS,
            ),
            "attention_loss_weight": ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION,
        }

    def box_outputs(self, box_features: Tensor) -> tuple[Tensor, Tensor]:
        return self.classifier(box_features)[0], self.box_head(box_features)

    def box_losses(
        self, features: Features, proposals: Proposals, targets: Targets
    ) -> tuple[Losses, RoIs]:
        losses = self._classifier_losses(features, self.sampler(proposals, targets))
        # A ground-truth box needs no correction, so boxes and masks learn from stock samples.
        rois = self.sample(proposals, targets)
        deltas = self.box_head(self.box_features(features, rois.foreground.regions))
        return {**losses, "loss_box_reg": box_loss(self.box_predictor, deltas, rois)}, rois

    def _classifier_losses(self, features: Features, rois: RoIs) -> Losses:
        logits, attention = self.classifier(self.box_features(features, rois.regions))
        losses = {"loss_cls": class_loss(self.box_predictor, logits, rois)}
        if attention is not None:
            # The target of a background RoI is an empty mask.
            masks = rois.foreground.true_masks(attention.shape[1])
            masks = masks.new_zeros(attention.shape).index_copy_(0, rois.foreground_rows, masks)
            loss = binary_cross_entropy(attention, masks)
            losses["loss_fg_attention"] = self.attention_loss_weight * loss
        return losses
