"""What the refiner learns from: the first pass's own detections, matched to the truth.

Shapes: B images, N detections, R of them in the sample.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.data.masks import cell_centres
from panoptic_comp.modeling.refinement.neighbours import Candidates
from panoptic_comp.modeling.refinement.refiner import Refiner, View
from panoptic_comp.modeling.roi_heads.scoring_mask_head import soft_dice, true_ious
from panoptic_comp.modeling.roi_heads.standard import Features, UPSNetROIHeads
from panoptic_comp.modeling.rois import Detections, Proposals, RoIs, take_rows
from panoptic_comp.modeling.targets import NONE, IdMaps, Targets
from panoptic_comp.ops.boxes import box_iou

# For each image: the proposals that are classified, the detections that get a first mask, and
# those of them that are redrawn.
_PROPOSALS, _DETECTIONS, _SAMPLE = 128, 32, 24
# A detection is compared by mask with this many things of its class: those that fit its box best.
_RIVALS = 3
# It learns to draw a thing if the mean of their box IoU and their mask IoU is above this.
_MIN_FIT = 0.3
# PQ's step at IoU 0.5 is softened over about this much, since a near miss is half luck.
_STEP_WIDTH = 0.04


@torch.no_grad()
def training_detections(
    roi_heads: UPSNetROIHeads, features: Features, proposals: Proposals
) -> Detections:
    """Those of one neighbourhood in each image, since all of them would double a step's cost."""
    rows = neighbourhood(proposals.boxes, proposals.logits.sigmoid(), _PROPOSALS)
    boxes, logits = take_rows(proposals.boxes, rows), take_rows(proposals.logits, rows)
    found = roi_heads.detect(features, Proposals(boxes, logits, proposals.sizes))
    rows = neighbourhood(found.boxes, found.scores, _DETECTIONS)
    return Detections(*(take_rows(part, rows) for part in found))


def neighbourhood(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """(B, count): the rows of the (B, N) boxes that lie nearest to one that is drawn at random.

    The best alone would show the refiner no false ones in a crowded image, and a scattered sample
    would take away their neighbours.
    """
    chosen = (torch.rand_like(scores) * scores).argmax(1, keepdim=True)
    point = take_rows(boxes, chosen).unflatten(2, (2, 2)).mean(2)
    low, high = boxes.split(2, 2)
    gaps = (low - point).maximum(point - high).relu().sum(2).where(scores > 0, torch.inf)
    return gaps.topk(min(count, gaps.shape[1]), largest=False).indices


def refiner_losses(
    refiner: Refiner, view: View, candidates: Candidates, targets: Targets, labels: Tensor
) -> dict[str, Tensor]:
    """`labels` are the (B, H, W) semantic ones, which show where the crowds are."""
    rows = _sample(candidates.scores)
    own = Candidates(*(part.flatten(0, 1)[rows] for part in candidates))
    images = rows // candidates.scores.shape[1]
    windows, logits, worth = refiner.redraw(view, candidates, rows)
    with torch.autocast(rows.device.type, enabled=False):
        things = _match(own, images, targets)
        # PQ forgives what is found on a crowd. Without class channels, every thing's label is 0.
        own_labels = own.classes * refiner.has_class_channels
        is_crowd = _is_on_crowd(own, own_labels, images, targets, labels)
        is_thing = things != NONE
        rois = RoIs.from_rows(images, windows, things, targets)
        masks = rois.true_masks(logits.shape[1])
        ious = true_ious(logits > 0, masks, rois) * is_thing
        true_worth = ious * ((ious - 0.5) / _STEP_WIDTH).sigmoid()
        misjudged = F.binary_cross_entropy_with_logits(worth, true_worth, reduction="none")
        errors = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean((1, 2))
        dice = soft_dice(logits.sigmoid(), masks)
        return {
            "loss_refined_mask": _mean(2 * (errors + 1 - dice), is_thing),
            "loss_refined_score": _mean(misjudged, (own.scores > 0) & ~is_crowd),
        }


def _sample(scores: Tensor) -> Tensor:
    """(R,) rows of the flattened batch. The likelier detections are drawn more often."""
    tickets, slots = (torch.rand_like(scores) * scores).topk(min(_SAMPLE, scores.shape[1]))
    is_taken = tickets > 0
    is_taken[0, 0] = True  # DDP waits for every layer's gradient, even with nothing detected.
    starts = torch.arange(len(scores), device=scores.device)[:, None] * scores.shape[1]
    return (starts + slots)[is_taken]


def _match(own: Candidates, images: Tensor, targets: Targets) -> Tensor:
    """(R,): the thing that each detection is after, or NONE."""
    slots = targets.slots[images]
    is_namesake = (targets.classes[slots] == own.classes[:, None]) & (slots != NONE)
    box_ious = box_iou(own.boxes[:, None], targets.boxes[slots])[:, 0] * is_namesake
    box_ious, best = box_ious.topk(min(_RIVALS, slots.shape[1]))
    rivals = slots.gather(1, best).where(box_ious > 0, NONE)
    rows = torch.arange(len(rivals), device=rivals.device)[:, None].expand_as(rivals).flatten()
    pairs = RoIs.from_rows(images[rows], own.boxes[rows], rivals.flatten(), targets)
    masks = pairs.true_masks(own.mask_logits.shape[1])
    mask_ious = true_ious(own.mask_logits[rows] > 0, masks, pairs).view_as(rivals)
    fit, winner = ((box_ious + mask_ious * (rivals != NONE)) / 2).max(1)
    return rivals.gather(1, winner[:, None])[:, 0].where(fit > _MIN_FIT, NONE)


def _is_on_crowd(
    own: Candidates, own_labels: Tensor, images: Tensor, targets: Targets, labels: Tensor
) -> Tensor:
    """(R,). A crowd has its class's semantic label, and belongs to no thing."""
    masks, is_drawn = targets.masks, own.mask_logits > 0
    if not isinstance(masks, IdMaps):
        return torch.zeros_like(images, dtype=torch.bool)
    cells = images[:, None, None], *cell_centres(own.boxes, is_drawn.shape[1], labels.shape[1:])
    ids = masks.ids[targets.slots[images]]
    is_owned = (masks.maps[cells][..., None] == ids[:, None, None]).any(3)
    on_crowd = is_drawn & (labels[cells] == own_labels[:, None, None]) & ~is_owned
    return 2 * on_crowd.sum((1, 2)) > is_drawn.sum((1, 2))


def _mean(values: Tensor, counts: Tensor) -> Tensor:
    return (values * counts).sum() / counts.sum().clamp(min=1)
