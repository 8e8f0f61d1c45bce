"""The one meta-architecture: Detectron2's interface to the network and its merger.

The papers' models differ in the heads that they name.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import Instances
from torch import Tensor

from panoptic_comp.config.data import trains_on_uncut_masks
from panoptic_comp.config.model import merges_things
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.backbone.folded_conv import fold_frozen_norms
from panoptic_comp.modeling.meta_arch.augmentation import Inputs, MultiScaleFlip, original_size
from panoptic_comp.modeling.meta_arch.components import build_components
from panoptic_comp.modeling.meta_arch.cuda_graphs import CudaGraphs
from panoptic_comp.modeling.meta_arch.merger_config import Merger, build_merger
from panoptic_comp.modeling.meta_arch.network import Labels, LossSettings, PanopticNetwork
from panoptic_comp.modeling.meta_arch.outputs import (
    dense_outputs,
    raw_instances,
    semantic_at_input_size,
)
from panoptic_comp.modeling.meta_arch.rescoring import Rescoring
from panoptic_comp.modeling.occlusion.heads import OcclusionHeads
from panoptic_comp.modeling.precision import inference_dtype
from panoptic_comp.modeling.refinement.probe import LinearProbe
from panoptic_comp.modeling.refinement.refiner import Refiner
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead
from panoptic_comp.modeling.targets import Targets, pad_batch
from panoptic_comp.ops import backends
from panoptic_comp.structures import Evidence, Size

# Images of one padded size run in batches of these sizes, so that few CUDA graphs are needed.
_BATCH_SIZES = 8, 4, 2, 1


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
        refiner: Refiner | None = None,
        probe: LinearProbe | None = None,
        loss_settings: LossSettings | None = None,
        augmentation: MultiScaleFlip | None = None,
        test_dtype: torch.dtype = torch.float32,
        cuda_graphs: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            merged_things: the semantic head has one channel for all things, then the stuff.
            augmentation: in testing. Images should then come at their own size.
            kwargs: as for `GeneralizedRCNN`, with a `BatchedRPN` and `UPSNetROIHeads`.
        """
        super().__init__(**kwargs)
        self.num_things = num_things
        self.sem_seg_head = sem_seg_head
        self.merger = merger
        self.merged_things = merged_things
        self.rescoring = rescoring or Rescoring()
        self.occlusion_heads = occlusion_heads
        self.refiner = refiner
        self.probe = probe
        self.loss_settings = loss_settings or LossSettings()
        self.augmentation = augmentation
        self.test_dtype = test_dtype
        self.graphs = CudaGraphs() if cuda_graphs else None
        fold_frozen_norms(self.backbone)
        self.to(memory_format=torch.channels_last)
        if self.loss_settings.trains_only_orders:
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
        ours, merged_things = cfg.PANOPTIC_COMP, merges_things(cfg)
        if cls.has_class_channels and not ours.CLASSES.NAMES:
            raise UserError(
                "The config has no classes. Get it from panoptic_comp.load_config, or call "
                "panoptic_comp.configure_datasets(cfg) before building the model."
            )
        # These three need a semantic channel for each thing class.
        weights = ours.LOSS_WEIGHTS.SEMANTIC_ROI, ours.LOSS_WEIGHTS.PANOPTIC
        semantic_weight, roi_weight, panoptic_weight = (
            0 if merged_things else weight for weight in (ours.RESCORING.SEMANTIC_WEIGHT, *weights)
        )
        return {
            **build_components(cfg),
            "num_things": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "merger": build_merger(cfg),
            "merged_things": merged_things,
            "rescoring": Rescoring(
                semantic_weight, ours.RESCORING.MASK_NMS, trains_on_uncut_masks(cfg)
            ),
            "loss_settings": LossSettings(
                ours.PANOPTIC_HEAD.KEEP_FRACTION,
                roi_weight,
                panoptic_weight,
                trains_only_orders=ours.OCCLUSION.FREEZE_MODEL,
            ),
            "augmentation": MultiScaleFlip.from_config(cfg) if cfg.TEST.AUG.ENABLED else None,
            "test_dtype": inference_dtype(cfg, keeps_stock_outputs=not cls.has_class_channels),
            "cuda_graphs": ours.CUDA_GRAPHS,
            "input_format": cfg.INPUT.FORMAT,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
        }

    def network(self) -> PanopticNetwork:
        """The tensor-only network, made of this model's own modules, with its weights at hand."""
        bottom_up: Any = getattr(self.backbone, "bottom_up", self.backbone)
        if getattr(bottom_up, "awaits_weights", False):
            bottom_up.fetch_weights()
        return PanopticNetwork(
            backbone=self.backbone,
            proposal_generator=self.proposal_generator,
            roi_heads=self.roi_heads,
            sem_seg_head=self.sem_seg_head,
            occlusion_heads=self.occlusion_heads,
            refiner=self.refiner,
            probe=self.probe,
            rescoring=self.rescoring,
            pixel_mean=self.pixel_mean,
            pixel_std=self.pixel_std,
            test_dtype=self.test_dtype,
        )

    def train(self, mode: bool = True) -> "UPSNet":
        super().train(mode and not self.loss_settings.trains_only_orders)
        self.training = mode
        if self.graphs is not None:
            self.graphs.clear()
        return self

    def forward(self, batched_inputs: Inputs) -> Any:
        """Losses in training; else `instances`, `sem_seg` and `panoptic_seg` for each image."""
        return self._losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def inference(
        self, batched_inputs: Inputs, do_postprocess: bool = True
    ) -> Inputs | tuple[list[Instances], Tensor]:
        """Without postprocessing, as `PanopticFPN`: raw detections, and (B, C, H, W) logits."""
        evidence = self.evidence(batched_inputs)
        if do_postprocess:
            return [dense_outputs(one, self.merger(one), self.num_things) for one in evidence]
        semantic = [semantic_at_input_size(one, self.num_things) for one in evidence]
        size = self.padded_size([one.input_size for one in evidence])
        return list(map(raw_instances, evidence)), pad_batch(semantic, size, 0, self.device)

    @torch.no_grad()
    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        """The network's beliefs, with nothing at the size of the original images."""
        _check_loaded(self.unloaded_keys)
        if self.augmentation is None:
            return self._plain_evidence(batched_inputs)
        return [self.augmentation.evidence(self._plain_evidence, one) for one in batched_inputs]

    def padded_size(self, sizes: Sequence[Sequence[int]]) -> Size:
        """That of a batch of images of these heights and widths."""
        square = getattr(self.backbone, "padding_constraints", {}).get("square_size", 0)
        step = max(self.backbone.size_divisibility, 1)
        height, width = (
            -(-max(square, *sides) // step) * step for sides in zip(*sizes, strict=True)
        )
        return height, width

    def to_batch(self, batched_inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The network's inputs: padded images and their sizes, on the model's device."""
        images = [inputs["image"] for inputs in batched_inputs]
        sizes = [image.shape[1:] for image in images]
        on_device = torch.tensor(sizes, dtype=torch.float32).to(self.device, non_blocking=True)
        return pad_batch(images, self.padded_size(sizes), 0, self.device), on_device

    def _plain_evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        network, batches = self.network(), []
        for numbers in self._batches(batched_inputs):
            batch = self.to_batch([batched_inputs[number] for number in numbers])
            # Without our kernels, NMS reads its results on the host, which no graph can.
            graphs = self.graphs if backends.suits_triton(batch[1]) else None
            batches.append(
                (numbers, network(*batch) if graphs is None else graphs(network, *batch))
            )
        stride = 1 if self.sem_seg_head is None else self.sem_seg_head.common_stride
        evidence: dict[int, Evidence] = {}
        for numbers, outputs in batches:
            sizes = [tuple(batched_inputs[number]["image"].shape[1:]) for number in numbers]
            wanted = [
                original_size(batched_inputs[n], s) for n, s in zip(numbers, sizes, strict=True)
            ]
            found = Evidence.from_outputs(outputs, sizes, wanted, stride, self.merged_things)
            evidence |= dict(zip(numbers, found, strict=True))
        return [evidence[number] for number in range(len(batched_inputs))]

    def _batches(self, batched_inputs: Inputs) -> Iterator[list[int]]:
        """Padding changes what a network sees, so an image gets only the padding it has alone."""
        by_size = defaultdict(list)
        for number, inputs in enumerate(batched_inputs):
            by_size[self.padded_size([inputs["image"].shape[1:]])].append(number)
        for numbers in by_size.values():
            while numbers:
                count = next(size for size in _BATCH_SIZES if size <= len(numbers))
                yield numbers[:count]
                del numbers[:count]

    def _losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        if "sem_seg" not in batched_inputs[0]:
            raise UserError("UPSNet trains on batches from panoptic_comp.build_train_loader(cfg).")
        if self.loss_settings.trains_only_orders:
            _check_loaded([key for key in self.unloaded_keys if "occlusion_heads." not in key])
        self.unloaded_keys = []  # what no checkpoint brought is now being trained
        images, sizes = self.to_batch(batched_inputs)
        size = images.shape[2], images.shape[3]

        def targets(key: str) -> Targets:
            return Targets.from_instances([x[key] for x in batched_inputs], self.device, size)

        void = -1 if self.sem_seg_head is None else self.sem_seg_head.ignore_value
        labels = Labels(
            targets("instances"),
            pad_batch([inputs["sem_seg"] for inputs in batched_inputs], size, void, self.device),
            targets("depth_pairs") if "depth_pairs" in batched_inputs[0] else None,
        )
        return self.network().losses(images, sizes, labels, self.loss_settings)


@META_ARCH_REGISTRY.register()
class FusedPanopticFPN(UPSNet):
    """Detectron2's `PanopticFPN` with the greedy merge. Its config and checkpoints fit as is."""

    has_class_channels = False

    def evidence(self, batched_inputs: Inputs) -> list[Evidence]:
        """Semantic logits go by way of the input's size, as the stock model's do."""
        return [
            replace(one, semantic_logits=semantic_at_input_size(one, 0), semantic_stride=1)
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
