"""Starting a model from weights that were trained for something else."""

import logging
from collections.abc import Mapping

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.occlusion.networks import OcclusionClassifier, SpatialRanking
from panoptic_comp.modeling.roi_heads.classifier import BoxRegressionBranch, CompositionalClassifier
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftCompositionalClassifier
from panoptic_comp.modeling.sem_seg_heads.deformable import DeformableSemSegHead
from panoptic_comp.runs.checkpoints import Checkpoint, describe
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)


def load_start(model: nn.Module, checkpoint: Checkpoint, categories: Categories) -> None:
    if checkpoint.content.get("matching_heuristics"):
        # An ImageNet file, whose layers Detectron2 renames.
        DetectionCheckpointer(model).load(checkpoint.path)
        return
    weights = reusable_weights(model, checkpoint, categories)
    misfits = [key for key in checkpoint.unused(model) if key.startswith("backbone.bottom_up.")]
    if misfits or not weights:
        raise UserError(
            f"{checkpoint.path} is for another backbone: the model has no place for "
            f"{(misfits or [*checkpoint.weights, 'anything in it'])[0]}. Use the config that it "
            "was trained with."
        )
    load_and_report(model, weights, checkpoint.path)


def reusable_weights(
    model: nn.Module, checkpoint: Checkpoint, categories: Categories
) -> dict[str, Tensor]:
    """What fits the model, less what stands for classes that are no longer the same."""
    weights = checkpoint.fitting(model)
    if not checkpoint.has_other_classes(categories):
        return weights
    tied = {layer for module in model.modules() for layer in _class_layers(module)}
    prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in tied)
    return {key: value for key, value in weights.items() if not key.startswith(prefixes)}


def load_and_report(model: nn.Module, weights: Mapping[str, Tensor], path: str) -> None:
    missing = model.load_state_dict(weights, strict=False).missing_keys
    layers = dict.fromkeys(key.rpartition(".")[0] for key in missing)
    logger.info("Loaded from %s: %s.", path, describe(weights))
    logger.info("Layers that start anew: %s.", ", ".join(layers) or "none")


def _class_layers(module: nn.Module) -> list[nn.Module]:
    """The module's own layers whose weights belong to particular classes."""
    if isinstance(module, CompositionalClassifier):
        return [module.mixture, module.dense[0], module.dense[-1]]
    if isinstance(module, SoftCompositionalClassifier):
        return [module.dense[-1], module.vote[-1]]
    if isinstance(module, SpatialRanking):
        return [module.across, module.down]
    if isinstance(module, OcclusionClassifier):
        return [] if module.classes is None else [module.classes]
    if isinstance(module, DeformableSemSegHead):
        return [module.classifier]
    if isinstance(module, SemSegFPNHead):
        return [module.predictor]
    if isinstance(module, MaskRCNNConvUpsampleHead):
        return [module.predictor] * (module.predictor.out_channels > 1)
    if isinstance(module, BoxRegressionBranch):
        return [module.dense[-1]] * (module.dense[-1].out_features != 4)
    if isinstance(module, FastRCNNOutputLayers) and hasattr(module, "cls_score"):
        return [module.cls_score] + [module.bbox_pred] * (module.bbox_pred.out_features != 4)
    return []
