"""Building and loading models, and running any of them through Evidence."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, PanopticFPN, build_model
from torch import nn

from panoptic_comp.config.model import categories_of, meta_architecture
from panoptic_comp.data.cores import keep_freed_memory
from panoptic_comp.errors import UserError
from panoptic_comp.inference.stock import stock_evidence, stock_merger
from panoptic_comp.modeling.meta_arch.augmentation import Inputs
from panoptic_comp.modeling.meta_arch.merger_config import build_merger
from panoptic_comp.modeling.meta_arch.upsnet import UPSNet
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.structures import Evidence, Panoptic


def build_panoptic_model(cfg: CfgNode) -> Any:
    """A model that can train on panoptic labels."""
    if not issubclass(meta_architecture(cfg), UPSNet | PanopticFPN):
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} gives no panoptic output. "
            "Set MODEL.META_ARCHITECTURE to UPSNet or PanopticFPN."
        )
    return build_model(cfg)


def load_model(cfg: CfgNode, checkpoint: Checkpoint | None = None) -> Any:
    """The config's model in evaluation mode, with weights that fit it exactly."""
    architecture = meta_architecture(cfg)
    if getattr(architecture, "loads_own_weights", False):
        return build_model(cfg).eval()
    if not (issubclass(architecture, GeneralizedRCNN) and cfg.MODEL.MASK_ON):
        raise UserError(
            f"This {cfg.MODEL.META_ARCHITECTURE} predicts no masks. Give one of our models, a "
            "PanopticFPN or a Mask R-CNN."
        )
    checkpoint = checkpoint or Checkpoint(cfg.MODEL.WEIGHTS)
    check_classes(cfg, checkpoint)
    model = build_model(cfg)
    checkpoint.load_exactly(model)
    if not isinstance(model, UPSNet | PanopticFPN):
        model.merger = build_merger(cfg)  # Mask R-CNN has no merge of its own.
    return model.eval()


def inference_batch_size(cfg: CfgNode) -> int:
    """A CPU is as busy with one image as with several, which would only take more memory."""
    return 8 if torch.device(cfg.MODEL.DEVICE).type == "cuda" else 1


def run_of(cfg: CfgNode) -> Path:
    """The folder that the weights come from, or that of an ensemble's first run."""
    runs = cfg.PANOPTIC_COMP.ENSEMBLE.RUNS
    return Path(runs[0]) if runs else Path(cfg.MODEL.WEIGHTS).parent


def check_classes(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    trained, wanted = checkpoint.categories, categories_of(cfg)
    if trained and checkpoint.has_other_classes(wanted):
        raise UserError(
            f"{checkpoint.path} was trained on other classes ({', '.join(trained.names[:4])}, ...) "
            f"than the config's ({', '.join(wanted.names[:4])}, ...). Use its own run folder, or "
            "fine-tune it in a new OUTPUT_DIR."
        )


class Segmenter(nn.Module):
    """Gives each image's evidence, and the panoptic map made from it, without dense outputs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.training = model.training
        keep_freed_memory()  # for the panoptic maps

    @torch.no_grad()
    def forward(self, batched_inputs: Inputs) -> list[tuple[Evidence, Panoptic]]:
        model = self.model
        if hasattr(model, "evidence"):
            evidence = model.evidence(batched_inputs)
        else:
            evidence = [stock_evidence(model, inputs) for inputs in batched_inputs]
        merger = getattr(model, "merger", None) or stock_merger(model)
        return [(one, merger(one)) for one in evidence]
