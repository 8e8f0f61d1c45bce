"""UPSNet's panoptic head in training (Sarkaar 2020, 3.1.4).

Shapes: B images, N channels for instances, C classes (things first), (h, w) semantic cells.
"""

import torch
from torch import Tensor

from panoptic_comp.modeling.losses import cross_entropy
from panoptic_comp.modeling.roi_heads.standard import Features, UPSNetROIHeads
from panoptic_comp.modeling.rois import unflatten_rows
from panoptic_comp.modeling.targets import NONE, IdMaps, Targets
from panoptic_comp.ops.resample import centres, inside, paste

IGNORE = -1


def panoptic_loss(
    roi_heads: UPSNetROIHeads,
    features: Features,
    semantic: Tensor,
    labels: Tensor,
    targets: Targets,
    keep_fraction: float,
) -> Tensor:
    """Averaged over the batch's labelled pixels. Each image has its own channels."""
    num_things, stride = roi_heads.num_classes, labels.shape[1] // semantic.shape[2]
    things, places, kept = targets.choose([kept_count(n, keep_fraction) for n in targets.counts])
    masks = roi_heads.mask_logits(features, targets.regions(things), targets.classes[things])
    instances = targets.boxes[kept] / stride, targets.classes[kept]
    masks = unflatten_rows(masks, places, kept.shape)
    logits = panoptic_logits(semantic, *instances, masks, kept != NONE, num_things)
    num_stuff = semantic.shape[1] - num_things
    winners = panoptic_targets(labels, targets, kept, stride, num_things, num_stuff)
    return cross_entropy(logits, winners, IGNORE)


def kept_count(count: int, fraction: float) -> int:
    """How many of an image's instances get a channel. The others teach the unknown class."""
    return min(count, max(1, int(round(fraction * count, 6))))


def panoptic_logits(
    semantic: Tensor,
    boxes: Tensor,
    classes: Tensor,
    mask_logits: Tensor,
    is_real: Tensor,
    num_things: int,
) -> Tensor:
    """(B, stuff + N + 1, h, w): the stuff, S + I for each instance, then unknown.

    Args:
        semantic: (B, C, h, w) logits.
        boxes: (B, N, 4), in cells of `semantic`.
        mask_logits: (B, N, m, m).
        is_real: (B, N). Padding gets logits of minus infinity.
    """
    ys, xs = (centres(0, length, boxes) for length in semantic.shape[2:])
    things, stuff = semantic.split([num_things, semantic.shape[1] - num_things], 1)
    own = things.gather(1, classes[..., None, None].expand(-1, -1, len(ys), len(xs)))
    in_box = (own * inside(boxes, ys, xs)).where(is_real[..., None, None], -torch.inf)
    explained = in_box.max(1, keepdim=True).values.where(is_real[:, :1, None, None], 0)
    unknown = things.max(1, keepdim=True).values - explained
    return torch.cat([stuff, in_box + paste(mask_logits, boxes, ys, xs), unknown], 1)


def panoptic_targets(
    labels: Tensor, targets: Targets, kept: Tensor, stride: int, num_things: int, num_stuff: int
) -> Tensor:
    """(B, h, w): the channel of `panoptic_logits` that should win. Void and crowds are ignored.

    Args:
        labels: (B, H, W) semantic targets, padded to (h, w) times `stride`.
        kept: (B, N), the thing of each instance channel.
    """
    masks, cells = targets.masks, slice(stride // 2, None, stride)
    assert isinstance(masks, IdMaps)
    labels, owners = labels[:, cells, cells], masks.maps[:, None, cells, cells]
    is_instance = (owners == masks.ids[targets.slots][..., None, None]).any(1)
    has_channel, channel = (owners == masks.ids[kept][..., None, None]).max(1)
    instances = num_stuff + channel.where(has_channel, kept.shape[1])
    is_thing = (labels >= 0) & (labels < num_things) & is_instance
    is_stuff = (labels >= num_things) & (labels < num_things + num_stuff)
    return instances.where(is_thing, (labels - num_things).where(is_stuff, IGNORE))
