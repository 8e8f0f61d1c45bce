"""Models and heads. Importing this package adds them to Detectron2's registries."""

from panoptic_comp.modeling.backbones.resnet import build_upsnet_resnet_fpn_backbone
from panoptic_comp.modeling.backbones.timm import build_timm_fpn_backbone
from panoptic_comp.modeling.cascade_heads import HybridTaskCascadeROIHeads
from panoptic_comp.modeling.compositional_heads import CompositionalROIHeads
from panoptic_comp.modeling.fpn_semantic_head import DeformableSemSegFPNHead
from panoptic_comp.modeling.mask_head import SubjectAttentionMaskHead
from panoptic_comp.modeling.roi_heads import UPSNetROIHeads
from panoptic_comp.modeling.scoring_mask_head import ScoringMaskHead
from panoptic_comp.modeling.semantic_head import DeformableSemSegHead
from panoptic_comp.modeling.soft_compositional_heads import SoftCompositionalROIHeads
from panoptic_comp.modeling.upsnet import FusedPanopticFPN, UPSNet
from panoptic_comp.modeling.visible_rpn import VisibleRPN

__all__ = [
    "CompositionalROIHeads",
    "DeformableSemSegFPNHead",
    "DeformableSemSegHead",
    "FusedPanopticFPN",
    "HybridTaskCascadeROIHeads",
    "ScoringMaskHead",
    "SoftCompositionalROIHeads",
    "SubjectAttentionMaskHead",
    "UPSNet",
    "UPSNetROIHeads",
    "VisibleRPN",
    "build_timm_fpn_backbone",
    "build_upsnet_resnet_fpn_backbone",
]
