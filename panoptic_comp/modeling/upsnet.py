"""The one meta-architecture. UPSNet and the thesis's model differ in the heads they name."""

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
from detectron2.modeling.postprocessing import sem_seg_postprocess
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.fusion.instances import pasted_instances
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.panoptic_loss import (
    IGNORE,
    panoptic_logits,
    panoptic_targets,
    sample_kept,
)
from panoptic_comp.modeling.roi_heads import UPSNetROIHeads
from panoptic_comp.modeling.semantic_head import DeformableSemSegHead
from panoptic_comp.structures import Evidence, Size

Inputs = list[dict[str, Any]]


@META_ARCH_REGISTRY.register()
class UPSNet(GeneralizedRCNN):
    """Mask R-CNN and a semantic head over all classes, joined by a parameter-free panoptic head.

    Without thing classes it has no instance heads. Without stuff classes it has no semantic head:
    with no background to learn, that head would see a thing in every pixel.
    """

    @configurable
    def __init__(
        self,
        *,
        sem_seg_head: DeformableSemSegHead | None,
        panoptic_head: PanopticHead,
        keep_fraction: float = 0.7,
        roi_loss_weight: float = 0.04,
        panoptic_loss_weight: float = 0.1,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            keep_fraction: the share of instances that the panoptic loss gives a channel.
            kwargs: as for `GeneralizedRCNN`, with `UPSNetROIHeads` or a subclass.
        """
        super().__init__(**kwargs)
        self.sem_seg_head = sem_seg_head
        self.panoptic_head = panoptic_head
        self.keep_fraction = keep_fraction
        self.roi_loss_weight = roi_loss_weight
        self.panoptic_loss_weight = panoptic_loss_weight
        # Detectron2's checkpointer only warns when weights do not fit.
        self.unloaded_keys: list[str] = []
        self.register_load_state_dict_post_hook(_note_unloaded)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ours = cfg.PANOPTIC_COMP
        if not ours.CLASSES.NAMES:
            raise UserError(
                "The config has no classes. Get it from panoptic_comp.load_config, or call "
                "panoptic_comp.configure_datasets(cfg) before building the model."
            )
        num_things = ours.CLASSES.NUM_THINGS
        has_stuff = len(ours.CLASSES.NAMES) > num_things
        backbone = build_backbone(cfg)
        shapes = backbone.output_shape()
        roi_heads = build_roi_heads(cfg, shapes) if num_things else None
        sem_seg_head = build_sem_seg_head(cfg, shapes) if has_stuff else None
        if not (
            isinstance(roi_heads, UPSNetROIHeads | None)
            and isinstance(sem_seg_head, DeformableSemSegHead | None)
            and cfg.MODEL.MASK_ON
        ):
            raise UserError(
                "UPSNet needs MODEL.MASK_ON True, MODEL.SEM_SEG_HEAD.NAME DeformableSemSegHead, "
                "and MODEL.ROI_HEADS.NAME UPSNetROIHeads or CompositionalROIHeads."
            )
        return {
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, shapes) if num_things else None,
            "roi_heads": roi_heads,
            "sem_seg_head": sem_seg_head,
            "panoptic_head": PanopticHead(
                num_things,
                score_thresh=ours.PANOPTIC_HEAD.SCORE_THRESH,
                nms_thresh=ours.PANOPTIC_HEAD.NMS_THRESH,
                overlap_thresh=ours.PANOPTIC_HEAD.OVERLAP_THRESH,
                min_stuff_area=ours.PANOPTIC_HEAD.MIN_STUFF_AREA,
            ),
            "keep_fraction": ours.PANOPTIC_HEAD.KEEP_FRACTION,
            "roi_loss_weight": ours.LOSS_WEIGHTS.SEMANTIC_ROI,
            "panoptic_loss_weight": ours.LOSS_WEIGHTS.PANOPTIC,
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | Inputs:
        """Losses in training; else `instances`, `sem_seg` and `panoptic_seg` for each image."""
        return self._losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def inference(self, batched_inputs: Inputs) -> Inputs:
        return [self._dense_outputs(evidence) for evidence in self.evidence(batched_inputs)]

    @torch.no_grad()
    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        """The network's beliefs, with nothing at the size of the original images."""
        if self.unloaded_keys:
            raise UserError(
                f"The weights do not fit the config: {len(self.unloaded_keys)} tensors, such as "
                f"{self.unloaded_keys[0]}, are missing or have another shape. "
                "Use load_config(RUN_FOLDER), or set MODEL.WEIGHTS to this model's checkpoint."
            )
        images = self.preprocess_image(batched_inputs)
        features = self.backbone(images.tensor)
        if self.sem_seg_head is None:
            semantic = images.tensor.new_zeros(len(images), self.panoptic_head.num_things, 1, 1)
            stride = max(images.tensor.shape[2:])
        else:
            semantic, stride = self.sem_seg_head.layers(features), self.sem_seg_head.common_stride
        return [
            Evidence(*detections, logits, stride, size, original_size(inputs, size))
            for detections, logits, size, inputs in zip(
                self._detect(images, features),
                semantic,
                images.image_sizes,
                batched_inputs,
                strict=True,
            )
        ]

    def _detect(
        self, images: ImageList, features: dict[str, Tensor]
    ) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
        """Each image's boxes, classes, scores and mask logits."""
        if self.roi_heads is None:
            empty = images.tensor.new_zeros
            return [(empty(0, 4), empty(0).long(), empty(0), empty(0, 1, 1))] * len(images)
        found = self.roi_heads.detect(features, self.proposal_generator(images, features)[0])
        masks = self.roi_heads.mask_logits(
            features, [image.pred_boxes for image in found], [image.pred_classes for image in found]
        )
        return [
            (image.pred_boxes.tensor, image.pred_classes, image.scores.float(), logits)
            for image, logits in zip(found, masks, strict=True)
        ]

    def _dense_outputs(self, evidence: Evidence) -> dict[str, Any]:
        panoptic = self.panoptic_head(evidence)
        segments_info = [
            {
                "id": segment.id,
                "category_id": segment.category,
                "isthing": segment.category < self.panoptic_head.num_things,
                **({} if segment.score is None else {"score": segment.score}),
            }
            for segment in panoptic.segments
        ]
        semantic = nn.functional.interpolate(
            evidence.semantic_logits[None].contiguous(),
            scale_factor=evidence.semantic_stride,
            mode="bilinear",
        )[0]
        return {
            "instances": pasted_instances(evidence, evidence.original_size),
            "sem_seg": sem_seg_postprocess(semantic, evidence.input_size, *evidence.original_size),
            "panoptic_seg": (torch.from_numpy(panoptic.ids).to(self.device), segments_info),
        }

    def _losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        if "sem_seg" not in batched_inputs[0]:
            raise UserError("UPSNet trains on batches from panoptic_comp.build_train_loader(cfg).")
        self.unloaded_keys = []  # what no checkpoint brought is now being trained
        images = self.preprocess_image(batched_inputs)
        features = self.backbone(images.tensor)
        truth = [inputs["instances"].to(self.device) for inputs in batched_inputs]
        losses: dict[str, Tensor] = {}
        if self.roi_heads is not None:
            proposals, proposal_losses = self.proposal_generator(images, features, truth)
            losses |= proposal_losses | self.roi_heads(images, features, proposals, truth)[1]
        head = self.sem_seg_head
        if head is None:
            return losses

        labels = ImageList.from_tensors(
            [inputs["sem_seg"].to(self.device) for inputs in batched_inputs],
            self.backbone.size_divisibility,
            head.ignore_value,
        ).tensor
        semantic = head.layers(features)
        losses |= head.losses(semantic, labels)
        if self.roi_heads is not None and self.roi_loss_weight:
            loss = head.roi_loss(semantic, labels, [image.gt_boxes for image in truth])
            losses["loss_sem_seg_roi"] = self.roi_loss_weight * loss
        if self.roi_heads is not None and self.panoptic_loss_weight:
            loss = self._panoptic_loss(features, semantic, labels, truth)
            losses["loss_panoptic"] = self.panoptic_loss_weight * loss
        return losses

    def _panoptic_loss(
        self, features: dict[str, Tensor], semantic: Tensor, labels: Tensor, truth: list[Instances]
    ) -> Tensor:
        """Averaged over the batch's labelled pixels. Each image has its own channels."""
        num_things = self.panoptic_head.num_things
        num_stuff = semantic.shape[1] - num_things
        stride = labels.shape[1] // semantic.shape[2]
        kept = [sample_kept(len(image), self.keep_fraction, self.device) for image in truth]
        boxes = [image.gt_boxes[rows] for image, rows in zip(truth, kept, strict=True)]
        classes = [image.gt_classes[rows] for image, rows in zip(truth, kept, strict=True)]
        masks = self.roi_heads.mask_logits(features, boxes, classes)
        total, pixels = semantic.new_zeros(()), semantic.new_zeros(())
        for i, image_semantic in enumerate(semantic):
            logits = panoptic_logits(
                image_semantic, boxes[i].tensor / stride, classes[i], masks[i], num_things
            )
            targets = panoptic_targets(labels[i], truth[i], kept[i], stride, num_things, num_stuff)
            labelled = (targets != IGNORE).sum()
            total = total + labelled * cross_entropy(logits[None], targets[None], IGNORE)
            pixels = pixels + labelled
        return total / pixels.clamp(min=1)


def original_size(inputs: dict[str, Any], input_size: Size) -> Size:
    return inputs.get("height", input_size[0]), inputs.get("width", input_size[1])


def _note_unloaded(model: UPSNet, incompatible: Any) -> None:
    model.unloaded_keys = list(incompatible.missing_keys)
