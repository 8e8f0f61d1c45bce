"""Starting the thesis's model from a trained baseline, whose features the mixture describes."""

from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.modeling import ROI_HEADS_REGISTRY
from torch import nn

from panoptic_comp.config.model import categories_of
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.roi_heads.compositional import CompositionalROIHeads
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.runs.folder import BASELINE
from panoptic_comp.training.fine_tuning import load_and_report, reusable_weights

_TRUNK = ("backbone.", "proposal_generator.")
_MIXTURE = "roi_heads.classifier.mixture."
_NEEDS_BASELINE = (
    "The mixture must be fitted on a trained FPN. Set MODEL.WEIGHTS to a trained UPSNet, "
    "PanopticFPN or Mask R-CNN with this backbone or, with train_net.py, train one first in the "
    "same command: PANOPTIC_COMP.BASELINE.LENGTH 1.0"
)


def needs_baseline_run(cfg: CfgNode) -> bool:
    """Whether one is asked for, and MODEL.WEIGHTS is not already one for these classes."""
    heads = cfg.MODEL.ROI_HEADS
    is_compositional = issubclass(ROI_HEADS_REGISTRY.get(heads.NAME), CompositionalROIHeads)
    has_mixture = is_compositional and heads.NUM_CLASSES
    ours = cfg.PANOPTIC_COMP
    if ours.OCCLUSION.FREEZE_MODEL or not (has_mixture and ours.BASELINE.LENGTH):
        return False
    if not cfg.MODEL.WEIGHTS:
        return True
    checkpoint = Checkpoint(cfg.MODEL.WEIGHTS)
    return not checkpoint.has_fpn or checkpoint.has_other_classes(categories_of(cfg))


def baseline_folder(cfg: CfgNode) -> Path:
    return Path(cfg.OUTPUT_DIR) / BASELINE


def baseline_config(cfg: CfgNode) -> CfgNode:
    """The same model and data, with Mask R-CNN's instance heads."""
    baseline = cfg.clone()
    baseline.defrost()
    baseline.OUTPUT_DIR = str(baseline_folder(cfg))
    baseline.MODEL.ROI_HEADS.NAME = "UPSNetROIHeads"
    baseline.MODEL.ROI_MASK_HEAD.NAME = "MaskRCNNConvUpsampleHead"
    length = cfg.PANOPTIC_COMP.BASELINE.LENGTH
    baseline.SOLVER.MAX_ITER = max(1, round(length * cfg.SOLVER.MAX_ITER))
    baseline.SOLVER.STEPS = tuple(round(length * step) for step in cfg.SOLVER.STEPS)
    return baseline


def load_baseline(cfg: CfgNode, model: nn.Module) -> None:
    """Load the backbone and RPN and, if asked or if the weights are a thesis model's, the heads."""
    path = cfg.MODEL.WEIGHTS
    if not path:
        raise UserError(f"MODEL.WEIGHTS is empty. {_NEEDS_BASELINE}")
    checkpoint = Checkpoint(path)
    own, weights = model.state_dict(), reusable_weights(model, checkpoint, categories_of(cfg))
    # What our backbone adds to the stock one starts at zero, where it changes nothing.
    random = [k for k in own if k.startswith("backbone.") and k not in weights and own[k].any()]
    extra = [key for key in checkpoint.unused(model) if key.startswith("backbone.")]
    if random or extra:
        cause = f"it has no fitting {random[0]}" if random else f"the model has no {extra[0]}"
        raise UserError(f"{path} is not a baseline for this config: {cause}. {_NEEDS_BASELINE}")

    is_thesis_model = any(key.startswith(_MIXTURE) for key in checkpoint.weights)
    if not (cfg.PANOPTIC_COMP.BASELINE.KEEP_HEADS or is_thesis_model):
        weights = {key: value for key, value in weights.items() if key.startswith(_TRUNK)}
    load_and_report(model, weights, path)


def freeze_backbone(backbone: nn.Module) -> None:
    """Keep the features where the mixture found them, batch-norm statistics included."""
    backbone.requires_grad_(False)
    # Trainers call `train()` again after each evaluation.
    backbone.train = partial(_stay_in_eval_mode, backbone)  # type: ignore[method-assign]
    backbone.eval()


def _stay_in_eval_mode(module: nn.Module, mode: bool = True) -> nn.Module:
    return type(module).train(module, False)
