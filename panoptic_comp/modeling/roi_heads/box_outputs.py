"""What `FastRCNNOutputLayers` makes of class logits and box deltas, for a whole batch at once.

`predictor` is such a module, whose settings are followed.

Shapes: B images, P proposals, R RoIs, K thing classes.
"""

from typing import Any

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from panoptic_comp.modeling.losses import cross_entropy, summed_box_loss
from panoptic_comp.modeling.roi_heads.mask_head import of_classes
from panoptic_comp.modeling.rois import Detections, Proposals, RoIs, take_rows
from panoptic_comp.ops.boxes import clip_boxes
from panoptic_comp.ops.nms import nms


def class_probabilities(predictor: Any, logits: Tensor) -> Tensor:
    """In fp32: in bf16, confident detections would all get the same score."""
    return logits.float().sigmoid() if _uses_sigmoid(predictor) else logits.float().softmax(1)


def decode_boxes(predictor: Any, deltas: Tensor, regions: Tensor) -> Tensor:
    """(R, K or 1, 4), from (R, 4K) or (R, 4) deltas."""
    return predictor.box2box_transform.apply_deltas(deltas, regions[:, 1:]).unflatten(1, (-1, 4))


def select_detections(
    predictor: Any, boxes: Tensor, scores: Tensor, proposals: Proposals
) -> Detections:
    """The threshold, NMS for each class, and the limit.

    Args:
        boxes: (B * P, K or 1, 4).
        scores: (B * P, K + 1), background last.
    """
    shape, num_classes = proposals.logits.shape, scores.shape[1] - 1
    scores = scores[:, :-1].unflatten(0, shape)
    is_candidate = (scores > max(predictor.test_score_thresh, 0)) & proposals.is_real[..., None]
    scores = scores.where(is_candidate, -torch.inf).flatten(1)
    boxes = clip_boxes(boxes.unflatten(0, shape), proposals.sizes[:, None, None])
    boxes = boxes.expand(-1, -1, num_classes, -1).flatten(1, 2)
    classes = torch.arange(scores.shape[1], device=scores.device) % num_classes

    limit = predictor.test_topk_per_image if predictor.test_topk_per_image >= 0 else shape[1]
    kept = nms(boxes, scores, classes, predictor.test_nms_thresh, limit)
    rows, is_real = kept.clamp(min=0), kept >= 0
    boxes = take_rows(boxes, rows) * is_real[..., None]
    return Detections(boxes, classes[rows], take_rows(scores, rows).where(is_real, 0))


def class_loss(predictor: Any, logits: Tensor, rois: RoIs) -> Tensor:
    loss = predictor.sigmoid_cross_entropy_loss if _uses_sigmoid(predictor) else cross_entropy
    labels = rois.labels(background=logits.shape[1] - 1)
    return predictor.loss_weight.get("loss_cls", 1.0) * loss(logits.float(), labels)


def box_loss(predictor: Any, foreground_deltas: Tensor, rois: RoIs) -> Tensor:
    """As in Detectron2, the foreground's sum is divided by the number of all the RoIs."""
    things = rois.foreground
    deltas = of_classes(foreground_deltas.unflatten(1, (-1, 4)), things.classes)
    total = summed_box_loss(predictor, deltas, things.boxes, things.true_boxes)
    return predictor.loss_weight.get("loss_box_reg", 1.0) * total / max(len(rois.things), 1)


def stock_head_shape(box_head: Any, side: int) -> tuple[ShapeSpec, list[int]]:
    """The input shape and the dense widths of a `FastRCNNConvFCHead`, which ours replace."""
    first = next(m for m in box_head.modules() if isinstance(m, nn.Conv2d | nn.Linear))
    channels = first.in_channels if isinstance(first, nn.Conv2d) else first.in_features // side**2
    widths = [layer.out_features for layer in box_head.modules() if isinstance(layer, nn.Linear)]
    return ShapeSpec(channels=channels, height=side, width=side), widths


def _uses_sigmoid(predictor: Any) -> bool:
    return getattr(predictor, "use_sigmoid_ce", False)  # only some builds have the setting
