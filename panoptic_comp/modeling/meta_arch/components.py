"""The modules that a config names, in the forms that our network can call."""

from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    PROPOSAL_GENERATOR_REGISTRY,
    ROI_HEADS_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
    StandardROIHeads,
    build_backbone,
)
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.modeling.proposal_generator import RPN
from detectron2.modeling.roi_heads.cascade_rcnn import CascadeROIHeads
from torch import nn

from panoptic_comp.config.model import has_semantic_head, merges_things
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.backbone.timm import TOKENS
from panoptic_comp.modeling.deformable_conv import choose_deform_conv
from panoptic_comp.modeling.occlusion.heads import OcclusionHeads
from panoptic_comp.modeling.proposal_generator.batched_rpn import BatchedRPN
from panoptic_comp.modeling.refinement.probe import LinearProbe
from panoptic_comp.modeling.refinement.refiner import Refiner
from panoptic_comp.modeling.roi_heads.cascade import UPSNetCascadeROIHeads
from panoptic_comp.modeling.roi_heads.standard import UPSNetROIHeads
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead
from panoptic_comp.modeling.sem_seg_heads.fpn import FPNSemanticHead

# Ours take the place of these stock classes, and load their weights.
_STAND_INS: dict[type, type] = {
    RPN: BatchedRPN,
    StandardROIHeads: UPSNetROIHeads,
    CascadeROIHeads: UPSNetCascadeROIHeads,
    SemSegFPNHead: FPNSemanticHead,
}
_REGISTRIES = {
    "PROPOSAL_GENERATOR": (PROPOSAL_GENERATOR_REGISTRY, BatchedRPN),
    "ROI_HEADS": (ROI_HEADS_REGISTRY, UPSNetROIHeads),
    "SEM_SEG_HEAD": (SEM_SEG_HEADS_REGISTRY, SemanticHead),
}


def build_components(cfg: CfgNode) -> dict[str, nn.Module | None]:
    """By the names of `UPSNet`'s arguments."""
    if not cfg.MODEL.MASK_ON:
        raise UserError(f"{cfg.MODEL.META_ARCHITECTURE} needs MODEL.MASK_ON True.")
    backbone, has_things = build_backbone(cfg), cfg.MODEL.ROI_HEADS.NUM_CLASSES > 0
    shapes, has_orders = backbone.output_shape(), has_things and cfg.PANOPTIC_COMP.OCCLUSION.HEADS
    parts = {
        "backbone": backbone,
        "roi_heads": _build("ROI_HEADS", cfg, shapes) if has_things else None,
        "sem_seg_head": _build("SEM_SEG_HEAD", cfg, shapes) if has_semantic_head(cfg) else None,
        "occlusion_heads": OcclusionHeads(cfg, shapes) if has_orders else None,
        "proposal_generator": _build("PROPOSAL_GENERATOR", cfg, shapes) if has_things else None,
        "refiner": _refiner(cfg, shapes) if has_things else None,
        "probe": _probe(cfg, shapes) if has_things and TOKENS in shapes else None,
    }
    choose_deform_conv(nn.ModuleDict(parts), cfg.PANOPTIC_COMP.DEFORM_CONV)
    return parts


def _refiner(cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> Refiner | None:
    levels = {name: shapes[name] for name in cfg.MODEL.ROI_HEADS.IN_FEATURES}
    return Refiner(levels, not merges_things(cfg)) if cfg.PANOPTIC_COMP.REFINER else None


def _probe(cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> LinearProbe:
    weight = cfg.PANOPTIC_COMP.RESCORING.PROBE_WEIGHT
    return LinearProbe(shapes[TOKENS].channels, cfg.MODEL.ROI_HEADS.NUM_CLASSES, weight)


def _build(key: str, cfg: CfgNode, shapes: dict[str, ShapeSpec]) -> Any:
    (registry, base), name = _REGISTRIES[key], cfg.MODEL[key].NAME
    if name not in registry:
        raise UserError(f'MODEL.{key}.NAME is "{name}", which nothing has registered.')
    part = _STAND_INS.get(registry.get(name), registry.get(name))(cfg, shapes)
    if not isinstance(part, base):
        raise UserError(
            f"MODEL.{key}.NAME is {name}, which our network cannot call. Derive it from "
            f"{base.__module__}.{base.__name__}."
        )
    return part
