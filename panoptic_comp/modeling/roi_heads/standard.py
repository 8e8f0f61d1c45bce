"""Detectron2's RoI heads, with the same parameters, on a whole batch's tensors at once.

`detect`, `segment` and `losses` are what our network calls. `forward` is Detectron2's interface.

Shapes: B images, P proposals, R RoIs, D channels, k and m cells a side, K thing classes.
"""

from dataclasses import replace
from typing import Any, cast

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.matcher import Matcher
from detectron2.modeling.poolers import convert_boxes_to_pooler_format
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from panoptic_comp.modeling.losses import binary_cross_entropy
from panoptic_comp.modeling.pooler import pool_regions
from panoptic_comp.modeling.roi_heads.box_outputs import (
    box_loss,
    class_loss,
    class_probabilities,
    decode_boxes,
    select_detections,
)
from panoptic_comp.modeling.roi_heads.mask_head import of_classes
from panoptic_comp.modeling.rois import Detections, Proposals, RoIs, regions_of, take_rows
from panoptic_comp.modeling.sampling import IGNORED, match_boxes, sample_labels
from panoptic_comp.modeling.targets import NONE, Targets
from panoptic_comp.ops.backends import on_valid_rows

Features = dict[str, Tensor]
Losses = dict[str, Tensor]


@ROI_HEADS_REGISTRY.register()
class UPSNetROIHeads(StandardROIHeads):
    """A mask head needs only `layers`. It may also offer `predict` and `losses`, as ours do."""

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        arguments: dict[str, Any] = super().from_config(cfg, input_shape)
        weights = cfg.PANOPTIC_COMP.LOSS_WEIGHTS
        for predictor in arguments.get("box_predictors") or [arguments["box_predictor"]]:
            predictor.loss_weight["loss_cls"] = weights.CLASS
        if "mask_head" in arguments:
            arguments["mask_head"].loss_weight = weights.MASK
        return arguments

    def forward(
        self,
        images: ImageList,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], Losses]:
        batch = Proposals.from_instances(proposals)
        if not self.training:
            found = self.detect(features, batch).to_instances([p.image_size for p in proposals])
            return self.forward_with_given_boxes(features, found), {}
        assert targets is not None
        return proposals, self._stock_losses(features, batch, proposals, targets)

    def detect(self, features: Features, proposals: Proposals) -> Detections:
        boxes, scores = self.predict_boxes(features, proposals)
        return select_detections(self.last_predictor, boxes, scores, proposals)

    def segment(self, features: Features, found: Detections) -> tuple[Detections, Tensor]:
        """(B, D, m, m) mask logits. A head that scores its masks also changes the scores."""
        is_real = found.scores.flatten() > 0
        rows = regions_of(found.boxes), found.classes.flatten(), found.scores.flatten()
        logits, scores = on_valid_rows(lambda *r: self.predict_masks(features, *r), is_real, *rows)
        shape = found.scores.shape
        return found._replace(scores=scores.view(shape)), logits.unflatten(0, shape)

    def losses(self, features: Features, proposals: Proposals, targets: Targets) -> Losses:
        losses, rois = self.box_losses(features, proposals, targets)
        x, things = self.mask_features(features, rois.foreground.regions), rois.foreground
        if hasattr(self.mask_head, "losses"):
            return {**losses, **self.mask_head.losses(x, things)}
        return {**losses, "loss_mask": self._mask_loss(self.mask_head.layers(x), things)}

    def predict_boxes(self, features: Features, proposals: Proposals) -> tuple[Tensor, Tensor]:
        """(B * P, K or 1, 4) boxes, and (B * P, K + 1) scores."""
        regions = regions_of(proposals.boxes)
        logits, deltas = self.box_outputs(self.box_features(features, regions))
        boxes = decode_boxes(self.box_predictor, deltas, regions)
        return boxes, class_probabilities(self.box_predictor, logits)

    def box_outputs(self, box_features: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits and box deltas."""
        return self.box_predictor(self.box_head(box_features))

    def box_losses(
        self, features: Features, proposals: Proposals, targets: Targets
    ) -> tuple[Losses, RoIs]:
        """The losses of all but the masks, and the RoIs whose foreground the masks learn from."""
        rois = self.sample(proposals, targets)
        logits, deltas = self.box_outputs(self.box_features(features, rois.regions))
        losses = self._predictor_losses(self.box_predictor, logits, deltas, rois)
        if self.train_on_pred_boxes:
            boxes = decode_boxes(self.box_predictor, deltas.detach(), rois.regions)
            regions = torch.cat([rois.regions[:, :1], of_classes(boxes, rois.classes)], 1)
            rois = replace(rois, regions=regions)
        return losses, rois

    def predict_masks(
        self, features: Features, regions: Tensor, classes: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(R, m, m) fp32 logits of each region's class, and the detections' final scores."""
        x = self.mask_features(features, regions)
        if hasattr(self.mask_head, "predict"):
            return self.mask_head.predict(x, regions[:, 1:], classes, scores)
        return of_classes(self.mask_head.layers(x), classes).float(), scores

    def mask_logits(self, features: Features, regions: Tensor, classes: Tensor) -> Tensor:
        """(R, m, m) fp32 logits of each region's class."""
        return self.predict_masks(features, regions, classes, torch.ones_like(regions[:, 0]))[0]

    def box_features(self, features: Features, regions: Tensor | list[Boxes]) -> Tensor:
        """(R, D, k, k) features of (R, 5) regions, or of each image's boxes."""
        pyramid = [features[name] for name in self.box_in_features]
        is_listed = isinstance(regions, list)
        rows = convert_boxes_to_pooler_format(regions) if is_listed else regions
        return pool_regions(self.box_pooler, pyramid, cast(Tensor, rows))

    def mask_features(self, features: Features, regions: Tensor) -> Tensor:
        return pool_regions(self.mask_pooler, [features[n] for n in self.mask_in_features], regions)

    @property
    def last_predictor(self) -> Any:
        """The one whose thresholds and limit choose the detections."""
        return self.box_predictor

    @torch.no_grad()
    def sample(
        self, proposals: Proposals, targets: Targets, matcher: Matcher | None = None
    ) -> RoIs:
        """Detectron2's `label_and_sample_proposals`."""
        boxes, is_real = proposals.boxes, proposals.is_real
        if self.proposal_append_gt:
            boxes = torch.cat([boxes, targets.boxes[targets.slots]], 1)
            is_real = torch.cat([is_real, targets.slots != NONE], 1)
        labels, things = match_boxes(matcher or self.proposal_matcher, boxes, targets)
        shares = self.batch_size_per_image, self.positive_fraction
        rows, is_real = sample_labels(labels.where(is_real, IGNORED), *shares)
        return RoIs.from_padded(take_rows(boxes, rows), take_rows(things, rows), is_real, targets)

    def _stock_losses(
        self,
        features: Features,
        batch: Proposals,
        proposals: list[Instances],
        targets: list[Instances],
    ) -> Losses:
        """Masks and keypoints go Detectron2's own way, so that any of its heads will do."""
        truth = Targets.from_instances(targets, batch.boxes.device)
        sampled = self.label_and_sample_proposals(proposals, targets)
        return {
            **self.box_losses(features, batch, truth)[0],
            **self._forward_mask(features, sampled),
            **self._forward_keypoint(features, sampled),
        }

    def _predictor_losses(
        self, predictor: Any, logits: Tensor, deltas: Tensor, rois: RoIs
    ) -> Losses:
        return {
            "loss_cls": class_loss(predictor, logits, rois),
            "loss_box_reg": box_loss(predictor, deltas[rois.foreground_rows], rois),
        }

    def _mask_loss(self, logits: Tensor, things: RoIs) -> Tensor:
        """Of (R, K or 1, m, m) logits."""
        masks = things.true_masks(logits.shape[-1])
        loss = binary_cross_entropy(of_classes(logits, things.classes), masks)
        return self.mask_head.loss_weight * loss
