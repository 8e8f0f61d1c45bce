"""UPSNet's deformable semantic head (Sarkaar 2020, 3.1.2).

Shapes: B images, C classes, (H, W) input pixels, (h, w) at the head's stride.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from fvcore.nn.weight_init import c2_xavier_fill
from torch import Tensor, nn

from panoptic_comp.modeling.deformable_conv import DeformableConv
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead


def _deformable_layer(in_channels: int, out_channels: int) -> DeformableConv:
    conv = Conv2d(in_channels, out_channels, 3, padding=1, activation=F.relu_)
    c2_xavier_fill(conv)
    return DeformableConv(conv)


@SEM_SEG_HEADS_REGISTRY.register()
class DeformableSemSegHead(SemanticHead):
    @configurable
    def __init__(
        self,
        input_shape: dict[str, ShapeSpec],
        *,
        num_classes: int,
        conv_dims: Sequence[int] = (256, 128, 128),
        loss_weight: float = 1.0,
        ignore_value: int = -1,
    ) -> None:
        """
        Args:
            input_shape: the pyramid's levels. The logits have the finest one's stride.
        """
        super().__init__()
        self.in_features = sorted(input_shape, key=lambda name: input_shape[name].stride)
        finest = input_shape[self.in_features[0]]
        self.common_stride = finest.stride
        self.loss_weight = loss_weight
        self.ignore_value = ignore_value
        self.subnet = nn.Sequential(
            *(_deformable_layer(*widths) for widths in pairwise([finest.channels, *conv_dims]))
        )
        self.classifier = nn.Conv2d(conv_dims[-1] * len(self.in_features), num_classes, 1)
        nn.init.normal_(self.classifier.weight, std=0.01)
        nn.init.zeros_(self.classifier.get_parameter("bias"))

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        head = cfg.MODEL.SEM_SEG_HEAD
        return {
            "input_shape": {name: input_shape[name] for name in head.IN_FEATURES},
            "num_classes": head.NUM_CLASSES,
            "conv_dims": cfg.PANOPTIC_COMP.SEMANTIC_HEAD.CONV_DIMS,
            "loss_weight": head.LOSS_WEIGHT,
            "ignore_value": head.IGNORE_VALUE,
        }

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        """(B, C, h, w) logits, in fp32."""
        # The 1x1 conv over the upsampled, concatenated levels is applied level by level first:
        # both steps are linear, and this order is cheaper.
        weights = self.classifier.weight.chunk(len(self.in_features), dim=1)
        finest, *others = (
            F.conv2d(self.subnet(features[name]), weight).float()
            for name, weight in zip(self.in_features, weights, strict=True)
        )
        logits = finest + self.classifier.get_parameter("bias")[:, None, None]
        for level in others:
            logits = logits + F.interpolate(level, finest.shape[2:], mode="bilinear")
        return logits
