"""Starting a model from weights that were trained for something else."""

import logging
from collections.abc import Mapping

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.occlusion.networks import OcclusionClassifier, SpatialRanking
from panoptic_comp.modeling.refinement.probe import LinearProbe
from panoptic_comp.modeling.roi_heads.classifier import BoxRegressionBranch, CompositionalClassifier
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftCompositionalClassifier
from panoptic_comp.modeling.sem_seg_heads.deformable import DeformableSemSegHead
from panoptic_comp.runs.checkpoints import Checkpoint, describe
from panoptic_comp.structures import Categories
from panoptic_comp.training.known_classes import (
    ClassChange,
    Layout,
    box_deltas,
    mask_channels,
    semantic_channels,
    things_alone,
    things_and_background,
)

logger = logging.getLogger(__name__)


def load_start(model: nn.Module, checkpoint: Checkpoint, categories: Categories) -> None:
    if checkpoint.content.get("matching_heuristics"):
        # This is an ImageNet file, whose layers Detectron2 renames.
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
    """What fits the model. Layers that belong to classes are rearranged for the new ones."""
    weights, known = checkpoint.fitting(model), _known_classes(checkpoint, categories)
    if known is None:
        return weights
    change = ClassChange(known, categories)
    logger.info("Classes that keep what was learnt of them: %s.", ", ".join(change.kept) or "none")
    layouts = dict(pair for module in model.modules() for pair in _class_layers(module))
    for name, layer in model.named_modules():
        if layer not in layouts:
            continue
        for key, own in layer.state_dict(prefix=f"{name}.").items():
            weights.pop(key, None)
            old, layout = checkpoint.weights.get(key), layouts[layer]
            if layout and old is not None and old.shape[1:] == own.shape[1:]:
                rows = layout(old.float(), change, len(own))
                if rows is not None:
                    weights[key] = rows
    return weights


def load_and_report(model: nn.Module, weights: Mapping[str, Tensor], path: str) -> None:
    missing = model.load_state_dict(weights, strict=False).missing_keys
    layers = dict.fromkeys(key.rpartition(".")[0] for key in missing)
    logger.info("Loaded from %s: %s.", path, describe(weights))
    logger.info("Layers that start anew: %s.", ", ".join(layers) or "none")


def _known_classes(checkpoint: Checkpoint, categories: Categories) -> Categories | None:
    """The checkpoint's classes, if they are known to differ from the model's."""
    if checkpoint.categories:
        return checkpoint.categories if checkpoint.has_other_classes(categories) else None
    # The model zoo's files name no classes, but their count gives COCO's away.
    coco = Categories.from_coco(COCO_CATEGORIES)
    scores = checkpoint.weights.get("roi_heads.box_predictor.cls_score.bias", ())
    is_coco = len(scores) == coco.num_things + 1
    return coco if is_coco and categories and categories.num_things != coco.num_things else None


def _class_layers(module: nn.Module) -> list[tuple[nn.Module, Layout | None]]:
    """The module's own layers whose weights belong to classes. Without a layout one starts anew."""
    if isinstance(module, CompositionalClassifier):
        return [(module.mixture, None), (module.dense[0], None), (module.dense[-1], None)]
    if isinstance(module, SoftCompositionalClassifier):
        return [(module.dense[-1], things_and_background), (module.vote[-1], things_and_background)]
    if isinstance(module, LinearProbe):
        return [(module.classifier, things_alone)]
    if isinstance(module, SpatialRanking):
        return [(module.across, None), (module.down, None)]
    if isinstance(module, OcclusionClassifier):
        return [] if module.classes is None else [(module.classes, None)]
    if isinstance(module, DeformableSemSegHead):
        return [(module.classifier, semantic_channels)]
    if isinstance(module, SemSegFPNHead):
        return [(module.predictor, semantic_channels)]
    if isinstance(module, MaskRCNNConvUpsampleHead):
        return [(module.predictor, mask_channels)]
    if isinstance(module, BoxRegressionBranch):
        return [(module.dense[-1], box_deltas)]
    if isinstance(module, FastRCNNOutputLayers) and hasattr(module, "cls_score"):
        return [(module.cls_score, things_and_background), (module.bbox_pred, box_deltas)]
    return []
