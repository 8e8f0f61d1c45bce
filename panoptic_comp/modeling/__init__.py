"""Models and heads. Importing this package adds them to Detectron2's registries."""

from panoptic_comp.modeling.backbone.resnet import build_upsnet_resnet_fpn_backbone
from panoptic_comp.modeling.backbone.timm import build_timm_fpn_backbone
from panoptic_comp.modeling.meta_arch.upsnet import FusedPanopticFPN, UPSNet
from panoptic_comp.modeling.proposal_generator.visible_rpn import VisibleRPN
from panoptic_comp.modeling.roi_heads.compositional import CompositionalROIHeads
from panoptic_comp.modeling.roi_heads.hybrid_task_cascade import HybridTaskCascadeROIHeads
from panoptic_comp.modeling.roi_heads.mask_head import SubjectAttentionMaskHead
from panoptic_comp.modeling.roi_heads.scoring_mask_head import ScoringMaskHead
from panoptic_comp.modeling.roi_heads.soft_compositional import SoftCompositionalROIHeads
from panoptic_comp.modeling.roi_heads.standard import UPSNetROIHeads
from panoptic_comp.modeling.sem_seg_heads.deformable import DeformableSemSegHead
from panoptic_comp.modeling.sem_seg_heads.fpn import DeformableSemSegFPNHead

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
