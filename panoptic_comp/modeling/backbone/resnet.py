"""Detectron2's ResNet-FPN, with UPSNet's global context and deformable stages that train on CPUs.

Parameters keep their stock names, and what is added starts at zero, so a stock checkpoint loads
and gives the features that it was trained with.
"""

from detectron2.config import CfgNode
from detectron2.layers import DeformConv, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN
from detectron2.modeling.backbone.fpn import build_resnet_fpn_backbone

from panoptic_comp.modeling.backbone.global_context import add_global_context
from panoptic_comp.modeling.deformable_conv import DeformableConv


@BACKBONE_REGISTRY.register()
def build_upsnet_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    fpn = build_resnet_fpn_backbone(cfg, input_shape)
    for block in list(fpn.bottom_up.modules()):
        conv = getattr(block, "conv2", None)
        # Detectron2's DeformConv has no backward pass on a CPU, and no mixed precision.
        if isinstance(conv, DeformConv) and conv.deformable_groups == 1:
            block.conv2 = DeformableConv(conv, predicts_offsets=False)
    if cfg.PANOPTIC_COMP.GLOBAL_CONTEXT:
        add_global_context(fpn)
    return fpn
