"""UPSNet's panoptic head in training (Sarkaar 2020, 3.1.4).

Shapes: N instances, C classes (things first), (h, w) at the semantic head's stride.
"""

import torch
from detectron2.structures import Instances
from torch import Tensor

from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.roi_heads.standard import UPSNetROIHeads
from panoptic_comp.ops.resample import inside, paste

IGNORE = -1


def panoptic_loss(
    roi_heads: UPSNetROIHeads,
    features: dict[str, Tensor],
    semantic: Tensor,
    labels: Tensor,
    truth: list[Instances],
    keep_fraction: float,
) -> Tensor:
    """Averaged over the batch's labelled pixels. Each image has its own channels."""
    num_things = roi_heads.num_classes
    num_stuff = semantic.shape[1] - num_things
    stride = labels.shape[1] // semantic.shape[2]
    kept = [sample_kept(len(image), keep_fraction, semantic.device) for image in truth]
    boxes = [image.gt_boxes[rows] for image, rows in zip(truth, kept, strict=True)]
    classes = [image.gt_classes[rows] for image, rows in zip(truth, kept, strict=True)]
    masks = roi_heads.mask_logits(features, boxes, classes)
    total, pixels = semantic.new_zeros(()), semantic.new_zeros(())
    for i, image_semantic in enumerate(semantic):
        logits = panoptic_logits(
            image_semantic, boxes[i].tensor / stride, classes[i], masks[i], num_things
        )
        targets = panoptic_targets(labels[i], truth[i], kept[i], stride, num_things, num_stuff)
        labelled = (targets != IGNORE).sum()
        total = total + labelled * cross_entropy(logits[None], targets[None], IGNORE)
        pixels = pixels + labelled
    return total / pixels.clamp(min=1)


def sample_kept(count: int, fraction: float, device: torch.device) -> Tensor:
    """The instances that get a channel. The others teach the unknown class."""
    return torch.randperm(count, device=device)[: max(1, int(round(fraction * count, 6)))]


def panoptic_logits(
    semantic: Tensor, boxes: Tensor, classes: Tensor, mask_logits: Tensor, num_things: int
) -> Tensor:
    """(stuff + N + 1, h, w): the stuff, S + I for each instance, then unknown.

    Args:
        semantic: (C, h, w) logits.
        boxes: (N, 4), in cells of `semantic`.
        mask_logits: (N, m, m).
    """
    size = semantic.shape[1], semantic.shape[2]
    in_box = semantic.index_select(0, classes) * inside(boxes, *size)
    unknown = semantic[:num_things].amax(0)
    if len(boxes):
        unknown = unknown - in_box.amax(0)
    instances = in_box + paste(mask_logits, boxes, *size)
    return torch.cat([semantic[num_things:], instances, unknown[None]])


def panoptic_targets(
    labels: Tensor, instances: Instances, kept: Tensor, stride: int, num_things: int, num_stuff: int
) -> Tensor:
    """(h, w): the channel of `panoptic_logits` that should win. Void and crowds are ignored.

    Args:
        labels: (H, W) semantic targets, padded to (h, w) times `stride`.
        instances: the ground truth, with `SegmentMasks`.
    """
    cells = slice(stride // 2, None, stride)
    masks = instances.gt_masks
    owners = masks.id_map[cells, cells]
    labels = labels[cells, cells]
    is_stuff = (labels >= num_things) & (labels < num_things + num_stuff)
    targets = torch.where(is_stuff, labels - num_things, IGNORE)

    channels = labels.new_full((len(instances),), num_stuff + len(kept))
    channels[kept] = num_stuff + torch.arange(len(kept), device=labels.device)
    channel_of_id = labels.new_full((int(masks.id_map.max()) + 1,), IGNORE)
    channel_of_id[masks.ids.long()] = channels
    image = slice(owners.shape[0]), slice(owners.shape[1])
    is_thing = (labels[image] >= 0) & (labels[image] < num_things)
    targets[image] = torch.where(is_thing, channel_of_id[owners.long()], targets[image])
    return targets
