"""Running our models or a stock PanopticFPN through Evidence, with no photo-sized outputs."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import PanopticFPN, build_model
from torch import nn

from panoptic_comp.config.model import ENSEMBLE, categories_of
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.stock_merge import StockMerge
from panoptic_comp.modeling.meta_arch.augmentation import Inputs, original_size
from panoptic_comp.modeling.meta_arch.upsnet import UPSNet
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.structures import Evidence, Panoptic


def build_panoptic_model(cfg: CfgNode) -> Any:
    model = build_model(cfg)
    if not isinstance(model, UPSNet | PanopticFPN):
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} gives no panoptic output. "
            "Set MODEL.META_ARCHITECTURE to UPSNet or PanopticFPN."
        )
    return model


def load_model(cfg: CfgNode, checkpoint: Checkpoint | None = None) -> Any:
    """The config's model in evaluation mode, with weights that fit it exactly."""
    if cfg.MODEL.META_ARCHITECTURE == ENSEMBLE:
        return build_model(cfg).eval()  # its members bring their weights
    checkpoint = checkpoint or Checkpoint(cfg.MODEL.WEIGHTS)
    check_classes(cfg, checkpoint)
    model: nn.Module = build_panoptic_model(cfg)
    checkpoint.load_exactly(model)
    return model.eval()


def check_classes(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    trained, wanted = checkpoint.categories, categories_of(cfg)
    if trained and checkpoint.has_other_classes(wanted):
        raise UserError(
            f"{checkpoint.path} was trained on other classes ({', '.join(trained.names[:4])}, ...) "
            f"than the config's ({', '.join(wanted.names[:4])}, ...). Use its own run folder, or "
            "fine-tune it in a new OUTPUT_DIR."
        )


class Segmenter(nn.Module):
    """Gives each image's evidence, and the panoptic map made from it."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.training = model.training

    @torch.no_grad()
    def forward(self, batched_inputs: Inputs) -> list[tuple[Evidence, Panoptic]]:
        model = self.model
        if not isinstance(model, PanopticFPN):
            return [(one, model.merger(one)) for one in model.evidence(batched_inputs)]
        merge = StockMerge(
            model.roi_heads.num_classes,
            score_thresh=model.combine_instances_score_thresh,
            overlap_thresh=model.combine_overlap_thresh,
            min_stuff_area=model.combine_stuff_area_thresh,
        )
        return [(one, merge(one)) for one in _stock_evidence(model, batched_inputs)]


def _stock_evidence(model: PanopticFPN, batched_inputs: Inputs) -> list[Evidence]:
    detections, semantic = model.inference(batched_inputs, do_postprocess=False)
    return [
        Evidence(
            found.pred_boxes.tensor,
            found.pred_classes,
            found.scores,
            found.pred_masks[:, 0].float().logit(eps=1e-7),
            semantic_logits=logits,
            semantic_stride=1,
            input_size=found.image_size,
            original_size=original_size(inputs, found.image_size),
        )
        for found, logits, inputs in zip(detections, semantic, batched_inputs, strict=True)
    ]
