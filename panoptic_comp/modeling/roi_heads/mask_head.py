"""Mask R-CNN's mask head with the Subject Attention Module (Sarkaar 2020, 3.1.5).

Shapes: R RoIs, D channels, k cells a side in, m = 2k out, K classes or 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_MASK_HEAD_REGISTRY
from detectron2.modeling.roi_heads.mask_head import MaskRCNNConvUpsampleHead
from detectron2.structures import Instances
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, dense_stack, flatten_cells
from panoptic_comp.modeling.losses import binary_cross_entropy
from panoptic_comp.modeling.rois import RoIs, take_rows


def of_classes(outputs: Tensor, classes: Tensor) -> Tensor:
    """(R, ...) from (R, K, ...). A class-agnostic head has the one channel."""
    return outputs[:, 0] if outputs.shape[1] == 1 else take_rows(outputs, classes[:, None])[:, 0]


def attend(mask_logits: Tensor, attention_logits: Tensor) -> Tensor:
    """The logit of sigmoid(mask) * sigmoid(attention), so attention can only suppress a pixel.

    Scaling the logit itself would move a negative one toward foreground.
    """
    mask, attention = -mask_logits.float(), -attention_logits.float()
    return -torch.stack(torch.broadcast_tensors(mask, attention, mask + attention)).logsumexp(0)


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
        """Detectron2's interface to `losses` and `predict`."""
        if self.training:
            return self.losses(x, RoIs.from_instances(instances))
        found = Instances.cat([Instances((0, 0), **image.get_fields()) for image in instances])
        # Boxes that a caller gives need no scores.
        scores = found.scores if found.has("scores") else x.new_ones(len(x))
        logits, scores = self.predict(x, found.pred_boxes.tensor, found.pred_classes, scores)
        counts = list(map(len, instances))
        for image, masks, own in zip(
            instances, logits.split(counts), scores.split(counts), strict=True
        ):
            image.pred_masks = masks.sigmoid()[:, None]
            if image.has("scores"):
                image.scores = own
        return instances

    def predict(
        self, x: Tensor, boxes: Tensor, classes: Tensor, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(R, m, m) logits of each RoI's class, and the detections' final scores."""
        return self._attended(self._hidden(x), x, classes)[0], scores

    def losses(self, x: Tensor, things: RoIs) -> dict[str, Tensor]:
        logits, attention = self._attended(self._hidden(x), x, things.classes)
        return self._attention_losses(logits, attention, things.true_masks(logits.shape[1]))

    def _attended(self, hidden: Tensor, x: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """(R, m, m) logits of the mask with attention applied, and of the attention."""
        attention = self.attention(x)[:, 0]
        return attend(of_classes(self._plain_logits(hidden), classes), attention), attention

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
