"""Hybrid Task Cascade (Chen et al., CVPR 2019), as in the report's section 1.1.1.

Shapes: R RoIs, D channels, k cells a side in, m = 2k out, K classes or 1.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.roi_heads import select_foreground_proposals
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.modeling.roi_heads.mask_head import mask_rcnn_loss
from detectron2.structures import Boxes, ImageList, Instances, pairwise_iou
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from panoptic_comp.config.model import has_semantic_head
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.layers import conv_stack
from panoptic_comp.modeling.pooler import PortableROIPooler
from panoptic_comp.modeling.roi_heads.standard import UPSNetCascadeROIHeads

# The embedded semantic features go by this name among the pyramid's levels.
SEMANTIC = "semantic"
Features = dict[str, Tensor]


@ROI_HEADS_REGISTRY.register()
class HybridTaskCascadeROIHeads(UPSNetCascadeROIHeads):
    """A cascade with a mask head in each stage, which trains on the boxes that stage refined."""

    @configurable
    def __init__(
        self,
        *,
        stage_weights: Sequence[float] = (1, 0.5, 0.25),
        semantic_shape: ShapeSpec | None = None,
        channels: int,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            semantic_shape: of the semantic head's features, which are then fused into the RoIs'.
            channels: of the pyramid.
            kwargs: as for `CascadeROIHeads`, with a `ModuleList` as `mask_head`.
        """
        super().__init__(**kwargs)
        self.stage_weights = stage_weights
        self.mask_flow = nn.ModuleList(
            conv_stack([head.deconv.in_channels, channels], 1) for head in self.mask_head[:-1]
        )
        self.semantic_embedding = None
        if semantic_shape:
            self.semantic_embedding = conv_stack([semantic_shape.channels, channels], 1)
            self.semantic_scale = 1 / semantic_shape.stride

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        model, weights = cfg.MODEL, cfg.PANOPTIC_COMP.LOSS_WEIGHTS.STAGES
        is_fused = has_semantic_head(cfg)
        if not (
            model.MASK_ON
            and model.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG
            and model.ROI_MASK_HEAD.NAME == "MaskRCNNConvUpsampleHead"
            and len(weights) == len(model.ROI_BOX_CASCADE_HEAD.IOUS)
            and (not is_fused or model.SEM_SEG_HEAD.NAME.endswith("SemSegFPNHead"))
        ):
            raise UserError(
                "HybridTaskCascadeROIHeads needs class-agnostic boxes, MaskRCNNConvUpsampleHead, "
                "an FPN semantic head, and a weight for each stage. Start from htc/htc_R50.yaml."
            )
        semantic = ShapeSpec(
            channels=model.SEM_SEG_HEAD.CONVS_DIM, stride=model.SEM_SEG_HEAD.COMMON_STRIDE
        )
        return {
            **super().from_config(cfg, input_shape),
            "stage_weights": weights,
            "semantic_shape": semantic if is_fused else None,
            "channels": input_shape[model.ROI_HEADS.IN_FEATURES[0]].channels,
        }

    @classmethod
    def _init_mask_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        build = super()._init_mask_head
        stages = [build(cfg, input_shape) for _ in cfg.MODEL.ROI_BOX_CASCADE_HEAD.IOUS]
        return {**stages[0], "mask_head": nn.ModuleList(stage["mask_head"] for stage in stages)}

    def forward(
        self,
        images: ImageList,
        features: Features,
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            return self.forward_with_given_boxes(features, self.detect(features, proposals)), {}
        assert targets is not None
        losses: dict[str, Tensor] = {}
        for stage, weight in enumerate(self.stage_weights):
            with get_event_storage().name_scope(f"stage{stage}"):
                sampled = self._sample(stage, proposals, targets)
                predictions = self._box_stage(stage, features, sampled)
                own = self.box_predictor[stage].losses(predictions, sampled)
                proposals = self._refined(stage, predictions, sampled)
                own["loss_mask"] = self._mask_loss(stage, features, proposals, targets)
            losses |= {f"{name}_stage{stage}": weight * loss for name, loss in own.items()}
        return proposals, losses

    def detect(self, features: Features, proposals: list[Instances]) -> list[Instances]:
        """The last stage's boxes, with the mean of all the stages' class logits."""
        logits = []
        for stage in range(len(self.box_head)):
            predictions = self._box_stage(stage, features, proposals)
            logits.append(predictions[0])
            proposals = self._refined(stage, predictions, proposals)
        last = self.box_predictor[-1]
        detections: list[Instances] = fast_rcnn_inference(
            [image.proposal_boxes.tensor for image in proposals],
            torch.stack(logits).mean(0).softmax(1).split([len(image) for image in proposals]),
            [image.image_size for image in proposals],
            last.test_score_thresh,
            last.test_nms_thresh,
            last.test_topk_per_image,
        )[0]
        return detections

    def all_mask_logits(self, features: Features, boxes: list[Boxes]) -> Tensor:
        """Of the mean of all the stages' probabilities."""
        stages = enumerate(self._mask_convs(self.mask_features(features, boxes)))
        logits = torch.stack([self._mask_logits(stage, x) for stage, x in stages])
        return F.logsigmoid(logits).logsumexp(0) - F.logsigmoid(-logits).logsumexp(0)

    def mask_features(self, features: Features, boxes: list[Boxes]) -> Tensor:
        return self._with_semantics(super().mask_features(features, boxes), features, boxes)

    def _forward_mask(self, features: Features, instances: list[Instances]) -> list[Instances]:
        for image, logits in zip(instances, self.segment(features, instances), strict=True):
            image.pred_masks = logits.sigmoid()[:, None]
        return instances

    def _with_semantics(self, rois: Tensor, features: Features, boxes: list[Boxes]) -> Tensor:
        if self.semantic_embedding is None:
            return rois
        pooler = PortableROIPooler(rois.shape[-1], [self.semantic_scale], sampling_ratio=2)
        return rois + pooler([features[SEMANTIC]], boxes)

    def _box_stage(
        self, stage: int, features: Features, proposals: list[Instances]
    ) -> tuple[Tensor, Tensor]:
        """Class logits and box deltas."""
        boxes = [image.proposal_boxes for image in proposals]
        rois = self.box_features(features, boxes)
        hidden = self.box_head[stage](self._with_semantics(rois, features, boxes))
        return self.box_predictor[stage](hidden)

    @torch.no_grad()
    def _refined(
        self, stage: int, predictions: tuple[Tensor, Tensor], proposals: list[Instances]
    ) -> list[Instances]:
        refined = []
        moved = self.box_predictor[stage].predict_boxes(predictions, proposals)
        for image, corners in zip(proposals, moved, strict=True):
            boxes = Boxes(corners)
            boxes.clip(image.image_size)
            if self.training:
                boxes = boxes[boxes.nonempty()]
            refined.append(Instances(image.image_size, proposal_boxes=boxes))
        return refined

    @torch.no_grad()
    def _sample(
        self, stage: int, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        """Detectron2's sampling, at the stage's own IoU."""
        sampled = []
        for image, truth in zip(proposals, targets, strict=True):
            boxes = Boxes.cat([image.proposal_boxes, truth.gt_boxes])
            matches, labels = self.proposal_matchers[stage](pairwise_iou(truth.gt_boxes, boxes))
            rows, classes = self._sample_proposals(matches, labels, truth.gt_classes)
            chosen = Instances(image.image_size, proposal_boxes=boxes[rows], gt_classes=classes)
            chosen.gt_boxes = truth.gt_boxes[matches[rows]] if len(truth) else boxes[rows]
            if len(truth):
                chosen.gt_masks = truth.gt_masks[matches[rows]]
            sampled.append(chosen)
        return sampled

    def _mask_loss(
        self, stage: int, features: Features, proposals: list[Instances], targets: list[Instances]
    ) -> Tensor:
        sampled = self._sample(stage, proposals, targets)
        foreground, _ = select_foreground_proposals(sampled, self.num_classes)
        rois = self.mask_features(features, [image.proposal_boxes for image in foreground])
        x = next(islice(self._mask_convs(rois), stage, None))
        return self.mask_head.loss_weight * mask_rcnn_loss(self._mask_logits(stage, x), foreground)

    def _mask_convs(self, rois: Tensor) -> Iterator[Tensor]:
        """Each stage's (R, D, k, k) features, which flow on into the next stage."""
        x = rois
        for stage, head in enumerate(self.mask_head):
            if stage:
                x = rois + self.mask_flow[stage - 1](x)
            for conv in head.conv_norm_relus:
                x = conv(x)
            yield x

    def _mask_logits(self, stage: int, x: Tensor) -> Tensor:
        """(R, K, m, m)."""
        head = self.mask_head[stage]
        return head.predictor(F.relu(head.deconv(x))).float()
