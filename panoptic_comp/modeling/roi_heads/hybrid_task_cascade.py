"""Hybrid Task Cascade (Chen et al., CVPR 2019), as in Chen et al.'s Panoptic HTC (2019, 1.1.1).

Shapes: R RoIs, D channels, k cells a side in, m = 2k out, K classes or 1.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, ROI_MASK_HEAD_REGISTRY, SEM_SEG_HEADS_REGISTRY
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.modeling.poolers import convert_boxes_to_pooler_format
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from detectron2.structures import Instances
from torch import Tensor, nn

from panoptic_comp.config.model import has_semantic_head
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.layers import conv_stack
from panoptic_comp.modeling.pooler import aligned_pooler, pool_regions
from panoptic_comp.modeling.roi_heads.cascade import UPSNetCascadeROIHeads
from panoptic_comp.modeling.roi_heads.mask_head import of_classes
from panoptic_comp.modeling.roi_heads.standard import Features, Losses
from panoptic_comp.modeling.rois import Proposals
from panoptic_comp.modeling.targets import Targets

# The embedded semantic features go by this name among the pyramid's levels.
SEMANTIC = "semantic"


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
            self.semantic_stride = semantic_shape.stride

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        model, weights = cfg.MODEL, cfg.PANOPTIC_COMP.LOSS_WEIGHTS.STAGES
        is_fused = has_semantic_head(cfg)
        if not (
            model.MASK_ON
            and model.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG
            and ROI_MASK_HEAD_REGISTRY.get(model.ROI_MASK_HEAD.NAME).layers
            is MaskRCNNConvUpsampleHead.layers
            and len(weights) == len(model.ROI_BOX_CASCADE_HEAD.IOUS)
            and (
                not is_fused
                or issubclass(SEM_SEG_HEADS_REGISTRY.get(model.SEM_SEG_HEAD.NAME), SemSegFPNHead)
            )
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

    def run_semantic_head(self, head: Any, features: Features) -> tuple[Features, Tensor]:
        """The pyramid with the semantic head's features among its levels, and the head's logits."""
        if self.semantic_embedding is None:
            return features, head.layers(features)
        hidden = head.hidden(features)
        return {**features, SEMANTIC: self.semantic_embedding(hidden)}, head.classify(hidden)

    def losses(self, features: Features, proposals: Proposals, targets: Targets) -> Losses:
        losses: Losses = {}
        for stage, weight in enumerate(self.stage_weights):
            matcher = self.proposal_matchers[stage]
            rois = self.sample(proposals, targets, matcher)
            x = self.box_features(features, rois.regions)
            own, proposals = self._train_stage(stage, x, rois, proposals.sizes)
            things = self.sample(proposals, targets, matcher).foreground
            convs = self._mask_convs(self.mask_features(features, things.regions))
            logits = self._mask_logits(stage, next(islice(convs, stage, None)))
            own["loss_mask"] = self._mask_loss(logits, things)
            losses |= {f"{name}_stage{stage}": weight * loss for name, loss in own.items()}
        return losses

    def predict_masks(
        self, features: Features, regions: Tensor, classes: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The logits are those of the mean of all the stages' probabilities."""
        stages = enumerate(self._mask_convs(self.mask_features(features, regions)))
        logits = torch.stack(
            [of_classes(self._mask_logits(s, x), classes) for s, x in stages]
        ).float()
        return (-F.softplus(-logits)).logsumexp(0) - (-F.softplus(logits)).logsumexp(0), scores

    def box_features(self, features: Features, regions: Any) -> Tensor:
        return self._with_semantics(super().box_features(features, regions), features, regions)

    def mask_features(self, features: Features, regions: Tensor) -> Tensor:
        return self._with_semantics(super().mask_features(features, regions), features, regions)

    def _joint_scores(self, logits: list[Tensor]) -> Tensor:
        return torch.stack(logits).mean(0).softmax(1)

    def _stock_losses(
        self,
        features: Features,
        batch: Proposals,
        proposals: list[Instances],
        targets: list[Instances],
    ) -> Losses:
        return self.losses(features, batch, Targets.from_instances(targets, batch.boxes.device))

    def _forward_mask(self, features: Features, instances: list[Instances]) -> list[Instances]:
        regions = convert_boxes_to_pooler_format([image.pred_boxes for image in instances])
        classes = torch.cat([image.pred_classes for image in instances])
        masks = self.mask_logits(features, regions, classes).sigmoid()[:, None]
        for image, own in zip(instances, masks.split(list(map(len, instances))), strict=True):
            image.pred_masks = own
        return instances

    def _with_semantics(self, x: Tensor, features: Features, regions: Tensor) -> Tensor:
        if self.semantic_embedding is None:
            return x
        pooler = aligned_pooler(x.shape[-1], (self.semantic_stride,), sampling_ratio=2)
        return x + pool_regions(pooler, [features[SEMANTIC]], regions)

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
        return head.predictor(F.relu(head.deconv(x)))
