"""What our semantic heads share: their losses, and the interface of Detectron2's.

Shapes: B images, C classes, (H, W) input pixels, (h, w) at the head's stride.
"""

import torch
import torch.nn.functional as F
from detectron2.structures import Boxes
from torch import Tensor, nn

from panoptic_comp.data.masks import crop_labels
from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.pooler import PortableROIPooler
from panoptic_comp.ops.upsampled_loss import upsampled_cross_entropy

_ROI_SIDE = 28
# An image's crops hold this many times 784 logits for each class. No COCO image has more things.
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
        return self.upsample(logits), {}

    def layers(self, features: dict[str, Tensor]) -> Tensor:
        """(B, C, h, w) logits, in fp32."""
        raise NotImplementedError

    def upsample(self, logits: Tensor) -> Tensor:
        return F.interpolate(logits.contiguous(), scale_factor=self.common_stride, mode="bilinear")

    def losses(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Cross-entropy against (B, H, W) targets."""
        total = upsampled_cross_entropy(logits, targets, self.ignore_value)
        pixels = (targets != self.ignore_value).sum().clamp(min=1)
        return {"loss_sem_seg": self.loss_weight * total / pixels}

    def roi_loss(self, logits: Tensor, targets: Tensor, boxes: list[Boxes]) -> Tensor:
        """Cross-entropy on equal-sized crops of the boxes, so that small things count as much."""
        boxes = [image[torch.randperm(len(image))[:_MAX_ROIS]] for image in boxes]
        crops = [
            crop_labels(labels, image_boxes.tensor, _ROI_SIDE)
            for labels, image_boxes in zip(targets, boxes, strict=True)
        ]
        pooler = PortableROIPooler(_ROI_SIDE, [1 / self.common_stride], sampling_ratio=1)
        cells = pooler([logits], boxes).permute(0, 2, 3, 1).flatten(0, 2)
        return cross_entropy(cells, torch.cat(crops).flatten(), self.ignore_value)
