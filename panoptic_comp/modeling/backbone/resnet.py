"""Detectron2's ResNet-FPN, with UPSNet's global context and deformable stages that train on CPUs.

Parameters keep their stock names, and what is added starts at zero, so a stock checkpoint loads
and gives the features that it was trained with.
"""

from detectron2.config import CfgNode
from detectron2.layers import DeformConv, ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN
from detectron2.modeling.backbone.fpn import build_resnet_fpn_backbone
from torch import Tensor, nn

from panoptic_comp.ops.deform_conv import deform_conv


@BACKBONE_REGISTRY.register()
def build_upsnet_resnet_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    fpn = build_resnet_fpn_backbone(cfg, input_shape)
    for block in list(fpn.bottom_up.modules()):
        conv = getattr(block, "conv2", None)
        if isinstance(conv, DeformConv) and conv.deformable_groups == 1:
            block.conv2 = _PortableDeformConv(conv)
    if cfg.PANOPTIC_COMP.GLOBAL_CONTEXT:
        add_global_context(fpn)
    return fpn


def add_global_context(fpn: FPN) -> None:
    """Add the top level's average, through a linear layer, to its lateral."""
    lateral = fpn.lateral_convs[0]
    lateral.context = nn.Linear(lateral.in_channels, lateral.out_channels)
    nn.init.zeros_(lateral.context.weight)
    nn.init.zeros_(lateral.context.bias)
    lateral.register_forward_hook(_add_context)


def _add_context(lateral: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output + lateral.get_submodule("context")(inputs[0].mean((2, 3)))[:, :, None, None]


class _PortableDeformConv(nn.Module):
    """Detectron2's `DeformConv` has no backward on a CPU, and no mixed precision."""

    def __init__(self, conv: DeformConv) -> None:
        super().__init__()
        self.weight = conv.weight
        self.norm = conv.norm or nn.Identity()
        self.geometry = conv.stride[0], conv.padding[0], conv.dilation[0]

    def forward(self, x: Tensor, offset: Tensor) -> Tensor:
        return self.norm(deform_conv(x, offset, self.weight, *self.geometry))
