"""Mask R-CNN's mask head with the Subject Attention Module (Sarkaar 2020, 3.1.5).

Shapes: R RoIs, D channels, k cells a side in, m = 2k out, K classes or 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_MASK_HEAD_REGISTRY
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead, mask_rcnn_inference
from detectron2.structures import Instances
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, dense_stack, flatten_cells
from panoptic_comp.modeling.losses import binary_cross_entropy, mask_targets


def of_classes(logits: Tensor, classes: Tensor) -> Tensor:
    """(R, m, m) from (R, K, m, m). A class-agnostic head has the one channel."""
    rows = torch.arange(len(logits), device=logits.device)
    return logits[rows, classes.clamp(max=logits.shape[1] - 1)]


def attend(mask_logits: Tensor, attention_logits: Tensor) -> Tensor:
    """The logit of sigmoid(mask) * sigmoid(attention), so attention can only suppress a pixel.

    Scaling the logit itself would move a negative one toward foreground.
    """
    mask, attention = -mask_logits.float(), -attention_logits.float()
    return -torch.logaddexp(torch.logaddexp(mask, attention), mask + attention)


class SubjectAttention(nn.Module):
    """Which pixels belong to the object that the RoI is meant for."""

    def __init__(self, input_shape: ShapeSpec, conv_dims: Sequence[int]) -> None:
        super().__init__()
        widths = [input_shape.channels, *conv_dims]
        self.size = 2 * input_shape.height, 2 * input_shape.width
        cells = input_shape.height * input_shape.width
        self.convs = conv_stack(widths, kernel_size=3)
        self.dense = dense_stack([cells * widths[-1]], 4 * cells, output_std=0.001)

    def forward(self, features: Tensor) -> Tensor:
        """(R, D, k, k) features to (R, 1, m, m) logits."""
        return self.dense(flatten_cells(self.convs(features))).view(-1, 1, *self.size)


@ROI_MASK_HEAD_REGISTRY.register()
class SubjectAttentionMaskHead(MaskRCNNConvUpsampleHead):
    """The mask layers keep their stock names, so a stock head's weights load."""

    @configurable
    def __init__(
        self,
        input_shape: ShapeSpec,
        *,
        attention_dims: Sequence[int] = (128, 32),
        attention_loss_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_shape, **kwargs)
        self.attention = SubjectAttention(input_shape, attention_dims)
        self.attention_loss_weight = attention_loss_weight

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        ours = cfg.PANOPTIC_COMP
        return {
            **super().from_config(cfg, input_shape),
            "loss_weight": ours.LOSS_WEIGHTS.MASK,
            "attention_dims": ours.SUBJECT_ATTENTION.CONV_DIMS,
            "attention_loss_weight": ours.LOSS_WEIGHTS.SUBJECT_ATTENTION,
        }

    def layers(self, x: Tensor) -> Tensor:
        """(R, K, m, m) logits, with attention applied."""
        return attend(self._plain_logits(self._hidden(x)), self.attention(x))

    def forward(self, x: Tensor, instances: list[Instances]) -> dict[str, Tensor] | list[Instances]:
        if not self.training:
            mask_rcnn_inference(self.layers(x), instances)
            return instances
        classes = torch.cat([image.gt_classes for image in instances])
        plain = of_classes(self._plain_logits(self._hidden(x)), classes)
        attention = self.attention(x)[:, 0]
        masks = mask_targets(instances, plain.shape[1])
        return self._attention_losses(attend(plain, attention), attention, masks)

    def _attention_losses(
        self, logits: Tensor, attention: Tensor, masks: Tensor
    ) -> dict[str, Tensor]:
        return {
            "loss_mask": self.loss_weight * binary_cross_entropy(logits, masks),
            "loss_subject_attention": self.attention_loss_weight
            * binary_cross_entropy(attention, masks),
        }

    def _hidden(self, x: Tensor) -> Tensor:
        for conv in self.conv_norm_relus:
            x = conv(x)
        return x

    def _plain_logits(self, hidden: Tensor) -> Tensor:
        return self.predictor(self.deconv(hidden).relu())
