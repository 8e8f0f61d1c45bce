"""Refusing the settings of a part that the chosen model does not have."""

from collections.abc import Collection
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    ROI_HEADS_REGISTRY,
    ROI_MASK_HEAD_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
)

from panoptic_comp import modeling
from panoptic_comp.config.model import merges_things
from panoptic_comp.config.settings import default_config, flatten, is_given, value_of
from panoptic_comp.errors import UserError

_MODEL, _BACKBONE = "MODEL.META_ARCHITECTURE", "MODEL.BACKBONE.NAME"
_BOXES, _MASKS = "MODEL.ROI_HEADS.NAME", "MODEL.ROI_MASK_HEAD.NAME"
_SEMANTIC = "MODEL.SEM_SEG_HEAD.NAME"
_REGISTRIES = {
    _MODEL: META_ARCH_REGISTRY,
    _BACKBONE: BACKBONE_REGISTRY,
    _BOXES: ROI_HEADS_REGISTRY,
    _MASKS: ROI_MASK_HEAD_REGISTRY,
    _SEMANTIC: SEM_SEG_HEADS_REGISTRY,
}
_THESIS, _SOFT = modeling.CompositionalROIHeads, modeling.SoftCompositionalROIHeads
_TIMM, _RESNET = modeling.build_timm_fpn_backbone, modeling.build_upsnet_resnet_fpn_backbone
# Keys and sections of PANOPTIC_COMP, with the key that chooses a part and the parts that read them.
# The first entry that fits a key counts.
_READERS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "CLASSIFIER.PASSES": (_BOXES, (_SOFT,)),
    "CLASSIFIER.": (_BOXES, (_THESIS,)),
    "BOX_BRANCH.": (_BOXES, (_THESIS,)),
    "MIXTURE.BACKGROUND": (_BOXES, (_THESIS,)),
    "MIXTURE.MAX_": (_BOXES, (_THESIS,)),
    "BASELINE.": (_BOXES, (_THESIS,)),
    "LOSS_WEIGHTS.FOREGROUND_ATTENTION": (_BOXES, (_THESIS, _SOFT)),
    "LOSS_WEIGHTS.STAGES": (_BOXES, (modeling.HybridTaskCascadeROIHeads,)),
    "SUBJECT_ATTENTION.": (_MASKS, (modeling.SubjectAttentionMaskHead,)),
    "LOSS_WEIGHTS.SUBJECT_ATTENTION": (_MASKS, (modeling.SubjectAttentionMaskHead,)),
    "SEMANTIC_HEAD.CONV_DIMS": (_SEMANTIC, (modeling.DeformableSemSegHead,)),
    **dict.fromkeys(("TIMM.CNN", "TIMM.VIT", "TIMM.FREEZE"), (_BACKBONE, (_TIMM,))),
    "GLOBAL_CONTEXT": (_BACKBONE, (_RESNET, _TIMM)),
    "RESCORING.MASK_NMS": (_MODEL, (modeling.FusedPanopticFPN, modeling.UPSNet)),
    **dict.fromkeys(("REFINER", "RESCORING.PROBE_WEIGHT"), (_MODEL, (modeling.UPSNet,))),
}
_NEED_CLASS_CHANNELS = ("RESCORING.SEMANTIC_WEIGHT", "LOSS_WEIGHTS.SEMANTIC_ROI")


def check_part_settings(cfg: CfgNode, written: Collection[str]) -> None:
    """Refuse a key that the user has changed, and that no part of this model reads.

    Args:
        written: the keys of the overrides and of the config file itself. Those of its bases are
            left alone, since a base serves several models.
    """
    for key, default in flatten(default_config().PANOPTIC_COMP):
        name = f"PANOPTIC_COMP.{key}"
        is_changed = name in written and is_given(cfg, name) and value_of(cfg, name) != default
        if is_changed and (needed := _needed_for(cfg, key)):
            raise UserError(f"{name} has no effect on this model. Leave it out, or set {needed}.")


def _needed_for(cfg: CfgNode, key: str) -> str | None:
    """The setting that would give `key` an effect, if it has none."""
    ours = cfg.PANOPTIC_COMP
    if key in _NEED_CLASS_CHANNELS:
        is_idle = value_of(ours, key) and merges_things(cfg) and not _is_swept(cfg, _MODEL)
        return f"{_MODEL} UPSNet, without SEMANTIC_HEAD.MERGED_THINGS" if is_idle else None
    has_vit = ours.TIMM.VIT and value_of(cfg, _BACKBONE) == _TIMM.__name__
    if key == "RESCORING.PROBE_WEIGHT" and not has_vit:
        return f"{_BACKBONE} {_TIMM.__name__} with a PANOPTIC_COMP.TIMM.VIT"
    entries = [entry for start, entry in _READERS.items() if key.startswith(start)]
    if not entries:
        return None
    chooser, readers = entries[0]
    name, registry = value_of(cfg, chooser), _REGISTRIES[chooser]
    if name not in registry or _is_swept(cfg, chooser):
        return None
    part = registry.get(name)
    # A part from another project may read any key.
    is_known = part.__module__.partition(".")[0] in ("detectron2", "panoptic_comp")
    if not is_known or set(readers) & set(getattr(part, "__mro__", [part])):
        return None
    return f"{chooser} {readers[0].__name__} in place of {name}"


def _is_swept(cfg: CfgNode, chooser: str) -> bool:
    """A sweep names each backbone or meta-architecture, and may keep its other settings for all."""
    return chooser in (_BACKBONE, _MODEL) and is_given(cfg, chooser)
