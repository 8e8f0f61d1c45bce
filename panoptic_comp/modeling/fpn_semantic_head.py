"""PanopticFPN's semantic head.

Shapes: B images, C classes, D channels, (h, w) at the head's stride.
"""

from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from torch import Tensor

from panoptic_comp.modeling.semantic_losses import SemanticHead


class FPNSemanticHead(SemanticHead, SemSegFPNHead):
    """`SemSegFPNHead`, with the same parameters, and a loss that survives an unlabelled batch."""

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        return self.classify(self.hidden(features))

    def hidden(self, features: dict[str, Tensor]) -> Tensor:
        """(B, D, h, w): the sum of the levels."""
        levels = zip(self.scale_heads, self.in_features, strict=True)
        first, *others = (head(features[name]) for head, name in levels)
        return sum(others, first)

    def classify(self, hidden: Tensor) -> Tensor:
        return self.predictor(hidden).float()
