"""What our semantic heads share: their losses, and the interface of Detectron2's.

Shapes: B images, C classes, (H, W) input pixels, (h, w) at the head's stride.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from panoptic_comp.data.masks import cell_centres
from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.pooler import aligned_pooler, pool_regions
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.upsampled_loss import upsampled_cross_entropy

_ROI_SIDE = 28
# The RoI loss takes at most this many of an image's things, to bound its memory.
_MAX_ROIS = 100


class SemanticHead(nn.Module):
    common_stride: int
    loss_weight: float
    ignore_value: int

    def forward(
        self, features: dict[str, Tensor], targets: Tensor | None = None
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """As stock heads do: (None, losses) in training, else ((B, C, H, W) logits, {})."""
        logits = self.layers(features)
        if self.training:
            assert targets is not None
            return None, self.losses(logits, targets)
        return F.interpolate(logits.contiguous(), None, self.common_stride, "bilinear"), {}

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        """(B, C, h, w) logits, in fp32."""
        raise NotImplementedError

    def losses(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Cross-entropy against (B, H, W) targets."""
        total = upsampled_cross_entropy(logits, targets, self.ignore_value)
        pixels = (targets != self.ignore_value).sum().clamp(min=1)
        return {"loss_sem_seg": self.loss_weight * total / pixels}

    def roi_loss(self, logits: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        """Cross-entropy on equal-sized crops of the boxes, so that small things count as much."""
        things = targets.choose([min(count, _MAX_ROIS) for count in targets.counts]).things
        ys, xs = cell_centres(targets.boxes[things], _ROI_SIDE, labels.shape[1:])
        crops = labels[targets.images[things][:, None, None], ys, xs]
        pooler = aligned_pooler(_ROI_SIDE, (self.common_stride,), sampling_ratio=1)
        cells = pool_regions(pooler, [logits], targets.regions(things)).permute(0, 2, 3, 1)
        return cross_entropy(cells.flatten(0, 2), crops.flatten(), self.ignore_value)
