"""The network: from a batch of images to Evidence's tensors, or to losses.

In testing, its shapes depend only on those of its input, and a GPU's values are never read on the
host. That lets it be replayed as a CUDA graph, and exported.

Shapes: B images, (H, W) padded pixels, D detections, m cells a side of a mask, C semantic channels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from panoptic_comp.modeling.backbone.timm import TOKENS
from panoptic_comp.modeling.meta_arch.panoptic_loss import panoptic_loss
from panoptic_comp.modeling.meta_arch.rescoring import Rescoring
from panoptic_comp.modeling.occlusion.heads import OcclusionHeads
from panoptic_comp.modeling.proposal_generator.batched_rpn import BatchedRPN
from panoptic_comp.modeling.refinement.losses import refiner_losses, training_detections
from panoptic_comp.modeling.refinement.neighbours import Candidates
from panoptic_comp.modeling.refinement.probe import LinearProbe
from panoptic_comp.modeling.refinement.refiner import Refiner, View
from panoptic_comp.modeling.roi_heads.standard import Features, Losses, UPSNetROIHeads
from panoptic_comp.modeling.rois import Detections
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.cpu_products import fast_cpu_products
from panoptic_comp.structures.evidence import ORDER_PREFIX


class Labels(NamedTuple):
    things: Targets
    semantic: Tensor  # (B, H, W)
    depth_pairs: Targets | None = None  # the whole masks around copy-paste's pastes


@dataclass(frozen=True)
class LossSettings:
    keep_fraction: float = 0.7  # the share of instances that the panoptic loss gives a channel
    roi_weight: float = 0.04
    panoptic_weight: float = 0.1
    trains_only_orders: bool = False  # all but the occlusion heads is frozen


class PanopticNetwork(nn.Module):
    """It holds no parameters of its own. A model without things, or without stuff, lacks parts."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        *,
        backbone: nn.Module,
        proposal_generator: BatchedRPN | None,
        roi_heads: UPSNetROIHeads | None,
        sem_seg_head: SemanticHead | None,
        occlusion_heads: OcclusionHeads | None,
        refiner: Refiner | None,
        probe: LinearProbe | None,
        rescoring: Rescoring,
        pixel_mean: Tensor,
        pixel_std: Tensor,
        test_dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads
        self.sem_seg_head = sem_seg_head
        self.occlusion_heads = occlusion_heads
        self.refiner = refiner
        self.probe = probe
        self.rescoring = rescoring
        self.test_dtype = test_dtype
        self.register_buffer("pixel_mean", pixel_mean, persistent=False)
        self.register_buffer("pixel_std", pixel_std, persistent=False)

    def forward(self, images: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        """What `Evidence.from_outputs` takes.

        Args:
            images: (B, 3, H, W) values from 0 to 255, padded on the right and below.
            sizes: (B, 2) heights and widths without the padding, in fp32.

        Returns:
            `boxes` (B, D, 4), `classes` and `scores` (B, D), and `mask_logits` (B, D, m, m), with
            score 0 in the last rows, which are padding. If the model has the heads, also
            `semantic_logits` (B, C, h, w), and (B, D, D) logits for each learned order.
        """
        if self.test_dtype == torch.float32:
            with fast_cpu_products(images):
                return self._predict(images, sizes)
        # Autocast's cache of weights would hold memory that belongs to a CUDA graph.
        mixed = torch.autocast(images.device.type, self.test_dtype, cache_enabled=images.is_cpu)
        with mixed, fast_cpu_products(images):
            return self._predict(images, sizes)

    def losses(
        self, images: Tensor, sizes: Tensor, labels: Labels, settings: LossSettings
    ) -> Losses:
        with fast_cpu_products(images):
            features, semantic = self.features(images, sizes)
            losses = self._instance_losses(images, sizes, features, semantic, labels, settings)
            if semantic is not None and not settings.trains_only_orders:
                losses |= self._semantic_losses(features, semantic, labels, settings)
            return losses

    def features(self, images: Tensor, sizes: Tensor) -> tuple[Features, Tensor | None]:
        """The pyramid, with whatever else the RoI heads take; and the semantic logits."""
        features = self.backbone(self._normalise(images, sizes))
        head = self.sem_seg_head
        if head is None:
            return features, None
        if self.roi_heads is not None and hasattr(self.roi_heads, "run_semantic_head"):
            return self.roi_heads.run_semantic_head(head, features)
        return features, head.layers(features)

    @torch.no_grad()
    def candidates(self, view: View, features: Features, found: Detections) -> Candidates:
        """The first pass's detections, as the refiner takes them."""
        assert self.roi_heads is not None and self.refiner is not None
        return self.refiner.describe(view, *self.roi_heads.segment(features, found), found.scores)

    def _normalise(self, images: Tensor, sizes: Tensor) -> Tensor:
        """The padding becomes 0, as Detectron2 has it."""
        ys, xs = (torch.arange(length, device=images.device) for length in images.shape[2:])
        is_image = (ys[:, None] < sizes[:, None, :1, None]) & (xs < sizes[:, None, 1:, None])
        normalised = ((images - self.pixel_mean) / self.pixel_std).where(is_image, 0)
        return normalised.contiguous(memory_format=torch.channels_last)

    def _predict(self, images: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        features, semantic = self.features(images, sizes)
        outputs = {} if semantic is None else {"semantic_logits": semantic.contiguous()}
        if self.proposal_generator is None or self.roi_heads is None:
            none = sizes.new_zeros(sizes.shape[0], 1)
            empty = {"mask_logits": none[..., None, None], "boxes": none[..., None].repeat(1, 1, 4)}
            return {**outputs, **empty, "classes": none.long(), "scores": none}

        size = images.shape[2], images.shape[3]
        proposals, _ = self.proposal_generator.propose(features, sizes)
        found = self.roi_heads.detect(features, proposals)
        if self.refiner is None:
            found, masks = self.roi_heads.segment(features, found)
        else:
            view = self.refiner.view(images, features, semantic)
            found, masks = self.refiner(view, self.candidates(view, features, found), sizes)
        if self.probe is not None:
            found = self.probe(features[TOKENS], found, masks)
        found, masks = self.rescoring(found, masks, outputs.get("semantic_logits"), size)
        if self.occlusion_heads is not None:
            orders = self.occlusion_heads(features, found, masks, sizes, size)
            outputs |= {ORDER_PREFIX + name: logits for name, logits in orders.items()}
        return {**found._asdict(), "mask_logits": masks, **outputs}

    def _instance_losses(
        self,
        images: Tensor,
        sizes: Tensor,
        features: Features,
        semantic: Tensor | None,
        labels: Labels,
        settings: LossSettings,
    ) -> Losses:
        if self.proposal_generator is None or self.roi_heads is None:
            return {}
        proposals, losses = self.proposal_generator.propose(features, sizes, labels.things)
        if self.occlusion_heads is not None:
            losses |= self.occlusion_heads.losses(
                features, proposals, labels.things, self.roi_heads, labels.depth_pairs
            )
        if settings.trains_only_orders:
            return losses
        losses |= self.roi_heads.losses(features, proposals, labels.things)
        if self.refiner is not None:
            view = self.refiner.view(images, features, semantic)
            # This follows the heads' losses, or autocast would keep their weights cast without
            # gradients. Evaluation mode keeps it out of any batch norm's statistics.
            self.roi_heads.eval()
            found = training_detections(self.roi_heads, features, proposals)
            candidates = self.candidates(view, features, found)
            self.roi_heads.train()
            losses |= refiner_losses(self.refiner, view, candidates, labels.things, labels.semantic)
        if self.probe is not None:
            losses["loss_probe"] = self.probe.loss(features[TOKENS], labels.things)
        return losses

    def _semantic_losses(
        self, features: Features, semantic: Tensor, labels: Labels, settings: LossSettings
    ) -> Losses:
        assert self.sem_seg_head is not None
        losses = self.sem_seg_head.losses(semantic, labels.semantic)
        if self.roi_heads is not None and settings.roi_weight:
            loss = self.sem_seg_head.roi_loss(semantic, labels.semantic, labels.things)
            losses["loss_sem_seg_roi"] = settings.roi_weight * loss
        if self.roi_heads is not None and settings.panoptic_weight:
            truth = labels.semantic, labels.things
            loss = panoptic_loss(self.roi_heads, features, semantic, *truth, settings.keep_fraction)
            losses["loss_panoptic"] = settings.panoptic_weight * loss
        return losses
