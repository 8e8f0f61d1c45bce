"""The one meta-architecture. The papers' models differ in the heads that they name."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
    build_sem_seg_head,
)
from detectron2.structures import ImageList
from torch import Tensor

from panoptic_comp.config.model import has_semantic_head, merges_things
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.rescoring import Rescoring
from panoptic_comp.modeling.fast_conv import use_fast_convs
from panoptic_comp.modeling.meta_arch.augmentation import Inputs, MultiScaleFlip, original_size
from panoptic_comp.modeling.meta_arch.merger_config import Merger, build_merger
from panoptic_comp.modeling.meta_arch.outputs import dense_outputs
from panoptic_comp.modeling.meta_arch.panoptic_loss import panoptic_loss
from panoptic_comp.modeling.occlusion.heads import OcclusionHeads
from panoptic_comp.modeling.precision import inference_dtype
from panoptic_comp.modeling.roi_heads.cascade import SEMANTIC
from panoptic_comp.modeling.roi_heads.standard import UPSNetCascadeROIHeads, UPSNetROIHeads
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead
from panoptic_comp.modeling.sem_seg_heads.fpn import FPNSemanticHead
from panoptic_comp.structures import Evidence

# Ours take the place of these stock heads, and load their weights.
_STAND_INS: dict[str, Any] = {
    "StandardROIHeads": UPSNetROIHeads,
    "CascadeROIHeads": UPSNetCascadeROIHeads,
    "SemSegFPNHead": FPNSemanticHead,
}


@META_ARCH_REGISTRY.register()
class UPSNet(GeneralizedRCNN):
    """Mask R-CNN and a semantic head, joined by UPSNet's panoptic head or by the greedy merge.

    Without thing classes it has no instance heads. Without stuff classes it has no semantic head:
    with no background to learn, that head would see a thing in every pixel.
    """

    # Whether the semantic head may have a channel for each thing class.
    has_class_channels = True

    @configurable
    def __init__(
        self,
        *,
        num_things: int,
        sem_seg_head: SemanticHead | None,
        merger: Merger,
        merged_things: bool = False,
        rescoring: Rescoring | None = None,
        occlusion_heads: OcclusionHeads | None = None,
        trains_only_orders: bool = False,
        views: MultiScaleFlip | None = None,
        test_dtype: torch.dtype = torch.float32,
        keep_fraction: float = 0.7,
        roi_loss_weight: float = 0.04,
        panoptic_loss_weight: float = 0.1,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            merged_things: the semantic head has one channel for all things, then the stuff.
            trains_only_orders: all but `occlusion_heads` is frozen.
            views: test-time augmentation. Images should then come at their own size.
            keep_fraction: the share of instances that the panoptic loss gives a channel.
            kwargs: as for `GeneralizedRCNN`, with `UPSNetROIHeads` or a subclass.
        """
        super().__init__(**kwargs)
        self.num_things = num_things
        self.sem_seg_head = sem_seg_head
        self.merger = merger
        self.merged_things = merged_things
        self.rescoring = rescoring or Rescoring()
        self.occlusion_heads = occlusion_heads
        self.trains_only_orders = trains_only_orders
        self.views = views
        self.test_dtype = test_dtype
        self.keep_fraction = keep_fraction
        self.roi_loss_weight = roi_loss_weight
        self.panoptic_loss_weight = panoptic_loss_weight
        use_fast_convs(self)
        if trains_only_orders:
            if occlusion_heads is None:
                raise UserError("FREEZE_MODEL leaves nothing to train. Set OCCLUSION.HEADS too.")
            self.requires_grad_(False)
            occlusion_heads.requires_grad_(True)
            self.train()
        # Detectron2's checkpointer only warns when weights do not fit.
        self.unloaded_keys: list[str] = []
        self.register_load_state_dict_post_hook(_note_unloaded)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ours, model, merged_things = cfg.PANOPTIC_COMP, cfg.MODEL, merges_things(cfg)
        if cls.has_class_channels and not ours.CLASSES.NAMES:
            raise UserError(
                "The config has no classes. Get it from panoptic_comp.load_config, or call "
                "panoptic_comp.configure_datasets(cfg) before building the model."
            )
        num_things = model.ROI_HEADS.NUM_CLASSES
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        roi_heads = sem_seg_head = occlusion_heads = None
        if num_things:
            roi_heads = _STAND_INS.get(model.ROI_HEADS.NAME, build_roi_heads)(cfg, shapes)
        if has_semantic_head(cfg):
            sem_seg_head = _STAND_INS.get(model.SEM_SEG_HEAD.NAME, build_sem_seg_head)(cfg, shapes)
        if num_things and ours.OCCLUSION.HEADS:
            occlusion_heads = OcclusionHeads(cfg, shapes)
        if not (
            isinstance(roi_heads, UPSNetROIHeads | None)
            and isinstance(sem_seg_head, SemanticHead | None)
            and model.MASK_ON
        ):
            raise UserError(
                f"{model.META_ARCHITECTURE} needs MODEL.MASK_ON True, and RoI and semantic heads "
                f"that are ours or among: {', '.join(_STAND_INS)}."
            )
        return {
            "num_things": num_things,
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, shapes) if num_things else None,
            "roi_heads": roi_heads,
            "sem_seg_head": sem_seg_head,
            "merger": build_merger(cfg),
            "merged_things": merged_things,
            "rescoring": Rescoring(
                ours.RESCORING.SEMANTIC_WEIGHT if sem_seg_head and not merged_things else 0,
                ours.RESCORING.MASK_NMS,
            ),
            "occlusion_heads": occlusion_heads,
            "trains_only_orders": ours.OCCLUSION.FREEZE_MODEL,
            "views": MultiScaleFlip.from_config(cfg) if cfg.TEST.AUG.ENABLED else None,
            "test_dtype": inference_dtype(cfg, issubclass(cls, FusedPanopticFPN)),
            "keep_fraction": ours.PANOPTIC_HEAD.KEEP_FRACTION,
            "roi_loss_weight": 0 if merged_things else ours.LOSS_WEIGHTS.SEMANTIC_ROI,
            "panoptic_loss_weight": 0 if merged_things else ours.LOSS_WEIGHTS.PANOPTIC,
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": model.PIXEL_MEAN,
            "pixel_std": model.PIXEL_STD,
        }

    def train(self, mode: bool = True) -> "UPSNet":
        super().train(mode and not self.trains_only_orders)
        self.training = mode
        return self

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | Inputs:
        """Losses in training; else `instances`, `sem_seg` and `panoptic_seg` for each image."""
        return self._losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def inference(self, batched_inputs: Inputs) -> Inputs:
        return [
            dense_outputs(evidence, self.merger(evidence), self.num_things, self.merged_things)
            for evidence in self.evidence(batched_inputs)
        ]

    @torch.no_grad()
    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        """The network's beliefs, with nothing at the size of the original images."""
        _check_loaded(self.unloaded_keys)
        if self.views is None:
            return self._evidence_of_one_view(batched_inputs)
        return [self.views.evidence(self._evidence_of_one_view, one) for one in batched_inputs]

    def _evidence_of_one_view(self, batched_inputs: Inputs) -> list[Evidence]:
        is_mixed = self.test_dtype != torch.float32
        with torch.autocast(self.device.type, self.test_dtype) if is_mixed else nullcontext():
            return self._run_network(batched_inputs)

    def _run_network(self, batched_inputs: Inputs) -> list[Evidence]:
        images = self.preprocess_image(batched_inputs)
        features, semantic = self._features(images)
        if self.sem_seg_head is None or semantic is None:
            channels = 1 if self.merged_things else self.num_things
            semantic = images.tensor.new_zeros(len(images), channels, 1, 1)
            stride = max(images.tensor.shape[2:])
        else:
            stride = self.sem_seg_head.common_stride
        beliefs = [
            Evidence(*detections, logits, stride, size, original_size(inputs, size))
            for detections, logits, size, inputs in zip(
                self._detect(images, features),
                semantic,
                images.image_sizes,
                batched_inputs,
                strict=True,
            )
        ]
        beliefs = [self.rescoring(one) for one in beliefs]
        if self.occlusion_heads is not None:
            for index, one in enumerate(beliefs):
                own = {name: level[index : index + 1] for name, level in features.items()}
                beliefs[index] = replace(one, verdicts=self.occlusion_heads(own, one))
        return beliefs

    def _features(self, images: ImageList) -> tuple[dict[str, Tensor], Tensor | None]:
        """The pyramid, with semantic features if the RoI heads take them; and semantic logits."""
        features = self.backbone(images.tensor)
        head, embedding = self.sem_seg_head, getattr(self.roi_heads, "semantic_embedding", None)
        if embedding is None:
            return features, None if head is None else head.layers(features)
        assert isinstance(head, FPNSemanticHead)
        hidden = head.hidden(features)
        return {**features, SEMANTIC: embedding(hidden)}, head.classify(hidden)

    def _detect(
        self, images: ImageList, features: dict[str, Tensor]
    ) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Each image's boxes, classes, scores and mask logits."""
        if self.roi_heads is None:
            empty = images.tensor.new_zeros
            return [(empty(0, 4), empty(0).long(), empty(0), empty(0, 1, 1))] * len(images)
        found = self.roi_heads.detect(features, self.proposal_generator(images, features)[0])
        masks = self.roi_heads.segment(features, found)
        return [
            (image.pred_boxes.tensor, image.pred_classes, image.scores.float(), logits)
            for image, logits in zip(found, masks, strict=True)
        ]

    def _losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        if "sem_seg" not in batched_inputs[0]:
            raise UserError("UPSNet trains on batches from panoptic_comp.build_train_loader(cfg).")
        if self.trains_only_orders:
            _check_loaded([key for key in self.unloaded_keys if "occlusion_heads." not in key])
        self.unloaded_keys = []  # what no checkpoint brought is now being trained
        images = self.preprocess_image(batched_inputs)
        features, semantic = self._features(images)
        truth = [inputs["instances"].to(self.device) for inputs in batched_inputs]
        losses: dict[str, Tensor] = {}
        if self.roi_heads is not None:
            proposals, losses = self.proposal_generator(images, features, truth)
            if self.occlusion_heads is not None:
                pairs = [
                    x["depth_pairs"].to(self.device) for x in batched_inputs if "depth_pairs" in x
                ]
                losses |= self.occlusion_heads.losses(
                    features, proposals, truth, self.roi_heads, pairs
                )
            if self.trains_only_orders:
                return losses
            losses |= self.roi_heads(images, features, proposals, truth)[1]
        head = self.sem_seg_head
        if head is None or semantic is None:
            return losses

        labels = ImageList.from_tensors(
            [inputs["sem_seg"].to(self.device) for inputs in batched_inputs],
            self.backbone.size_divisibility,
            head.ignore_value,
        ).tensor
        losses |= head.losses(semantic, labels)
        if self.roi_heads is not None and self.roi_loss_weight:
            loss = head.roi_loss(semantic, labels, [image.gt_boxes for image in truth])
            losses["loss_sem_seg_roi"] = self.roi_loss_weight * loss
        if self.roi_heads is not None and self.panoptic_loss_weight:
            loss = panoptic_loss(
                self.roi_heads, features, semantic, labels, truth, self.keep_fraction
            )
            losses["loss_panoptic"] = self.panoptic_loss_weight * loss
        return losses


@META_ARCH_REGISTRY.register()
class FusedPanopticFPN(UPSNet):
    """Detectron2's `PanopticFPN` with the greedy merge. Its config and checkpoints fit as is."""

    has_class_channels = False

    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        """Semantic logits go by way of the input's size, as the stock model's do."""
        assert self.sem_seg_head is not None
        upsample = self.sem_seg_head.upsample
        return [
            replace(one, semantic_logits=upsample(one.semantic_logits[None])[0], semantic_stride=1)
            for one in super().evidence(batched_inputs)
        ]


def _check_loaded(unloaded_keys: list[str]) -> None:
    if unloaded_keys:
        raise UserError(
            f"The weights do not fit the config: {len(unloaded_keys)} tensors, such as "
            f"{unloaded_keys[0]}, are missing or have another shape. "
            "Use load_config(RUN_FOLDER), or set MODEL.WEIGHTS to this model's checkpoint."
        )


def _note_unloaded(model: UPSNet, incompatible: Any) -> None:
    model.unloaded_keys = list(incompatible.missing_keys)
