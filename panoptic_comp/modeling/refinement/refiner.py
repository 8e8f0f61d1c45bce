"""Redraws each detection's mask among its neighbours, and scores what it has drawn.

No weight belongs to a class, so it carries over to other classes as it is. It reads the first pass
without gradients, and so cannot harm it.

Shapes: B images, N detections, R of them being refined, m cells a side of a first mask.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from panoptic_comp.modeling.layers import dense_stack
from panoptic_comp.modeling.meta_arch.rescoring import semantic_agreement
from panoptic_comp.modeling.pooler import aligned_pooler, masked_means, pool_regions
from panoptic_comp.modeling.refinement.mask_network import COARSE, FINE, MIDDLE, MaskNetwork
from panoptic_comp.modeling.refinement.neighbours import NEIGHBOUR_MAPS, Candidates, Neighbours
from panoptic_comp.modeling.refinement.windows import (
    Grid,
    cropped_to_masks,
    grid_of,
    read_maps,
    windows_around,
)
from panoptic_comp.modeling.roi_heads.scoring_mask_head import confidence_and_sharpness
from panoptic_comp.modeling.rois import Detections, regions_of
from panoptic_comp.ops import backends
from panoptic_comp.ops.resample import inside, paste

_CONTEXT, _DETAIL = 64, 12
# Traits before the mean features: three scores, two sides, the fill and the certainty.
_NUMBERS = 8
# First masks' logits are held within this, so that a correction can overturn them.
_MAX_LOGIT = 5


class View(NamedTuple):
    """What the first pass has made of a batch of images."""

    pixels: Tensor  # (B, 3, H, W) from 0 to 255
    pyramid: Sequence[Tensor]  # the finest level first
    semantic: Tensor | None  # (B, C, h, w) logits, if each thing class has a channel


class Redrawn(NamedTuple):
    windows: Tensor  # (R, 4)
    mask_logits: Tensor  # (R, 56, 56), over the windows
    # (R,) logits of what each is worth to PQ: its IoU if it matches a true thing, and else 0.
    worth: Tensor


class Refiner(nn.Module):
    def __init__(self, input_shape: dict[str, ShapeSpec], has_class_channels: bool = True) -> None:
        """
        Args:
            input_shape: the pyramid's levels, the finest first.
            has_class_channels: whether the semantic logits have a channel for each thing class.
        """
        super().__init__()
        self.in_features = list(input_shape)
        self.strides = tuple(shape.stride for shape in input_shape.values())
        self.has_class_channels = has_class_channels
        channels = input_shape[self.in_features[0]].channels
        self.detail = nn.Conv2d(channels, _DETAIL, 1)
        self.neighbours = Neighbours(_NUMBERS + channels, _CONTEXT)
        # The widths are those of the lists that `redraw` joins.
        self.masks = MaskNetwork(_DETAIL + 4, NEIGHBOUR_MAPS + 2, channels, _CONTEXT)
        self.worth = dense_stack([self.masks.summary_width + _CONTEXT + 4, 256, 128], 1, 0.001)

    def forward(
        self, view: View, candidates: Candidates, sizes: Tensor
    ) -> tuple[Detections, Tensor]:
        """The detections with new boxes and scores, and (B, N, 56, 56) logits over those boxes."""
        shape = candidates.scores.shape

        def refined(rows: Tensor) -> tuple[Tensor, ...]:
            windows, logits, worth = self.redraw(view, candidates, rows)
            with torch.autocast(rows.device.type, enabled=False):
                # The root puts it on the scale of the first pass's scores.
                scores = worth.sigmoid().sqrt()
                return *cropped_to_masks(logits, windows, sizes[rows // shape[1]]), scores

        is_real = candidates.scores.flatten() > 0
        if backends.is_on_host(is_real) and not is_real.any():
            return Detections(*candidates[:3]), candidates.scores.new_zeros(*shape, FINE, FINE)
        rows = torch.arange(len(is_real), device=sizes.device)
        outputs = backends.on_valid_rows(refined, is_real, rows)
        boxes, logits, scores = (part.unflatten(0, shape) for part in outputs)
        return Detections(boxes, candidates.classes, scores), logits

    def view(self, images: Tensor, features: dict[str, Tensor], semantic: Tensor | None) -> View:
        logits = semantic.detach() if self.has_class_channels and semantic is not None else None
        return View(images, [features[name].detach() for name in self.in_features], logits)

    @torch.no_grad()
    def describe(
        self, view: View, found: Detections, mask_logits: Tensor, box_scores: Tensor
    ) -> Candidates:
        """`box_scores` are the (B, N) scores from before the mask head."""
        with torch.autocast(found.scores.device.type, enabled=False):
            # Without a semantic head's opinion, the box head's stands in for it.
            masks, agreement = mask_logits.sigmoid(), box_scores
            if view.semantic is not None:
                agreement = semantic_agreement(found, mask_logits, view.semantic, _stride(view))
            regions = regions_of(found.boxes)
            looks = masked_means(view.pyramid, self.strides, regions, masks.flatten(0, 1))
            looks = F.layer_norm(looks, looks.shape[1:])
            scores = torch.stack([found.scores, box_scores, agreement], 2)
            sides = (found.boxes[..., 2:] - found.boxes[..., :2] + 1).log() - 4
            fill = 4 * masks.mean((2, 3))[..., None] - 2
            numbers = [scores.logit(1e-3), sides, fill, _certainty(masks)]
            traits = torch.cat([*numbers, looks.unflatten(0, box_scores.shape) / 2], 2)
        return Candidates(*found, mask_logits, traits)

    def redraw(self, view: View, candidates: Candidates, rows: Tensor) -> Redrawn:
        """For (R,) rows of the flattened batch."""
        own = Candidates(*(part.flatten(0, 1)[rows] for part in candidates))
        images, windows = rows // candidates.scores.shape[1], windows_around(own.boxes)
        fine, middle = grid_of(windows, FINE), grid_of(windows, MIDDLE)
        context, neighbours = self.neighbours(candidates, rows, middle)
        detail = self.detail(view.pyramid[0])
        with torch.autocast(rows.device.type, enabled=False):
            raised = own.mask_logits.clamp(-_MAX_LOGIT, _MAX_LOGIT) + _MAX_LOGIT
            first = paste(raised, own.boxes, *fine, fades=True) - _MAX_LOGIT
            fine_inputs = [
                read_maps(detail, self.strides[0], images, fine),
                read_maps(view.pixels, 1, images, fine) / 64 - 2,
                first[:, None] / _MAX_LOGIT,
            ]
            in_box = inside(own.boxes, *middle)[:, None].float()
            middle_inputs = [neighbours, in_box, _class_maps(view, images, own, middle)]
            regions = torch.cat([images[:, None], windows], 1)
            coarse = pool_regions(aligned_pooler(COARSE, self.strides, 1), view.pyramid, regions)
        logits, summary = self.masks(
            torch.cat(fine_inputs, 1), torch.cat(middle_inputs, 1), coarse, context, first
        )
        before, after = first.sigmoid(), logits.detach().sigmoid()
        shared = before.minimum(after).sum((1, 2))
        kept = [4 * shared / (mask.sum((1, 2)) + 1) - 3 for mask in (before, after)]
        evidence = torch.cat([summary, context, _certainty(after), torch.stack(kept, 1)], 1)
        worth = own.scores.square().logit(1e-3) + self.worth(evidence)[:, 0]
        return Redrawn(windows, logits, worth)


def _stride(view: View) -> int:
    assert view.semantic is not None
    return view.pixels.shape[2] // view.semantic.shape[2]


def _class_maps(view: View, images: Tensor, own: Candidates, grid: Grid) -> Tensor:
    """(R, 1, k, k): the semantic head's probability of each one's class, or else its own mask."""
    if view.semantic is None:
        return paste(own.mask_logits.sigmoid(), own.boxes, *grid, fades=True)[:, None]
    maps = view.semantic.softmax(1)[images, own.classes][:, None]
    return read_maps(maps, _stride(view), torch.arange(len(maps), device=maps.device), grid)


def _certainty(masks: Tensor) -> Tensor:
    """(..., 2) from (..., k, k) probabilities: how sure and how sharp, scaled to about ±1."""
    confidence, sharpness = confidence_and_sharpness(masks)
    return torch.stack([8 * confidence - 7, 4 * sharpness - 2], -1)
