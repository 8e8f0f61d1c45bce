"""PanopticFPN's semantic head, and Chen et al.'s deformable form of it (2019, 1.1.2).

Shapes: B images, C classes, D channels, (h, w) at the head's stride.
"""

from typing import Any

from detectron2.config import configurable
from detectron2.layers import Conv2d, ShapeSpec
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from torch import Tensor, nn

from panoptic_comp.modeling.deformable_conv import DeformableConv
from panoptic_comp.modeling.sem_seg_heads.base import SemanticHead


class FPNSemanticHead(SemanticHead, SemSegFPNHead):
    """`SemSegFPNHead`, with the same parameters, and a loss that survives an unlabelled batch."""

    in_features: list[str]
    scale_heads: list[nn.Sequential]
    predictor: nn.Module

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        return self.classify(self.hidden(features))

    def hidden(self, features: dict[str, Tensor]) -> Tensor:
        """(B, D, h, w): the sum of the levels."""
        levels = zip(self.scale_heads, self.in_features, strict=True)
        first, *others = (head(features[name]) for head, name in levels)
        return sum(others, first)

    def classify(self, hidden: Tensor) -> Tensor:
        return self.predictor(hidden).float()


@SEM_SEG_HEADS_REGISTRY.register()
class DeformableSemSegFPNHead(FPNSemanticHead):
    """Every 3x3 conv is deformable. It starts as the stock head, whose weights it loads."""

    @configurable
    def __init__(self, input_shape: dict[str, ShapeSpec], **kwargs: Any) -> None:
        SemSegFPNHead.__init__(self, input_shape, **kwargs)
        for level in self.scale_heads:
            for index, layer in enumerate(level):
                if isinstance(layer, Conv2d):
                    level[index] = DeformableConv(layer)
