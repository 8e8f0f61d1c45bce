"""Training and asking the learned orders, on the masks that a model predicts.

Shapes: B images, N things in each, m cells a side of a mask, (h, w) cells of the padded images.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from panoptic_comp.data.occlusion_pairs import in_front, overlapping
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.orders import LEARNED
from panoptic_comp.modeling.occlusion.networks import (
    ROI_SIDE,
    OcclusionClassifier,
    SpatialRanking,
    Things,
    Truth,
)
from panoptic_comp.modeling.pooler import aligned_pooler, pool_regions
from panoptic_comp.modeling.roi_heads.standard import Features, UPSNetROIHeads
from panoptic_comp.modeling.rois import Detections, Proposals, RoIs, regions_of, take_rows
from panoptic_comp.modeling.sampling import highest, tickets
from panoptic_comp.modeling.targets import NONE, IdMaps, Targets
from panoptic_comp.ops.resample import centres, inside, paste
from panoptic_comp.structures import Size

_STRIDE = 4
# Training takes at most this many of an image's foreground proposals.
_MAX_MASKS = 32
# Less confident detections are many and seldom kept. They stay in score order.
_MIN_SCORE = 0.2


class OcclusionHeads(nn.Module):
    @configurable
    def __init__(
        self,
        input_shape: dict[str, ShapeSpec],
        *,
        heads: Mapping[str, nn.Module],
        min_overlap: float = 0.2,
    ) -> None:
        super().__init__()
        self.in_features = list(input_shape)
        self.heads = nn.ModuleDict(heads)
        self.min_overlap = min_overlap
        self.pooler = aligned_pooler(ROI_SIDE, tuple(s.stride for s in input_shape.values()), 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours, stock = cfg.PANOPTIC_COMP.OCCLUSION, cfg.MODEL.ROI_HEADS
        if unknown := [name for name in ours.HEADS if name not in LEARNED]:
            raise UserError(
                f'PANOPTIC_COMP.OCCLUSION.HEADS has "{unknown[0]}". '
                f"Choose from: {', '.join(LEARNED)}."
            )
        widths = input_shape[stock.IN_FEATURES[0]].channels, ours.CONV_DIM, ours.FC_DIM
        builders = {
            "SRM": lambda: SpatialRanking(stock.NUM_CLASSES),
            "OCFusion": lambda: OcclusionClassifier(*widths),
            "OCFusion+": lambda: OcclusionClassifier(*widths, stock.NUM_CLASSES),
        }
        return {
            "input_shape": {name: input_shape[name] for name in stock.IN_FEATURES},
            "heads": {name: builders[name]() for name in ours.HEADS},
            "min_overlap": ours.MIN_OVERLAP,
        }

    def forward(
        self,
        features: Features,
        found: Detections,
        mask_logits: Tensor,
        sizes: Tensor,
        padded_size: Size,
    ) -> dict[str, Tensor]:
        """By order, (B, N, N) logits: positive where the row is in front of the column."""
        confident = found._replace(scores=found.scores * (found.scores >= _MIN_SCORE))
        things = self._things(features, confident, mask_logits, sizes, padded_size)
        return {name: head(things) for name, head in self.heads.items()}

    def losses(
        self,
        features: Features,
        proposals: Proposals,
        targets: Targets,
        roi_heads: UPSNetROIHeads,
        depth_pairs: Targets | None = None,
    ) -> dict[str, Tensor]:
        """`depth_pairs` are the mapper's: the whole masks of its pastes, and of what they hide."""
        assert isinstance(targets.masks, IdMaps)
        size = targets.masks.maps.shape[1], targets.masks.maps.shape[2]
        batches = []
        for rois, logits in self._examples(features, proposals, targets, roi_heads, depth_pairs):
            assert isinstance(rois.targets.masks, IdMaps)
            parts = rois.boxes, rois.classes, torch.ones_like(rois.boxes[:, 0])
            found = Detections(*map(rois.padded, parts))
            things = self._things(features, found, rois.padded(logits), proposals.sizes, size)
            ids = rois.padded(rois.targets.masks.ids[rois.things])
            batches.append((things, _truth(things, ids, targets)))
        heads: dict[str, Any] = dict(self.heads)
        return {
            f"loss_{name}": torch.stack([head.loss(*batch) for batch in batches]).mean()
            for name, head in heads.items()
        }

    def _examples(
        self,
        features: Features,
        proposals: Proposals,
        targets: Targets,
        roi_heads: UPSNetROIHeads,
        depth_pairs: Targets | None,
    ) -> Iterator[tuple[RoIs, Tensor]]:
        """RoIs with their mask logits: first predicted ones, and then those around the pastes."""
        sampled = roi_heads.sample(proposals, targets)
        rows, is_real = highest(tickets(sampled.padded(sampled.things != NONE)), _MAX_MASKS)
        boxes, things = (
            take_rows(sampled.padded(x), rows) for x in (sampled.boxes, sampled.things)
        )
        rois = RoIs.from_padded(boxes, things, is_real, targets)
        with torch.no_grad():
            logits = roi_heads.mask_logits(features, rois.regions, rois.classes)
        # Autocast would reuse the weights that it has just cast, which take no gradient.
        torch.clear_autocast_cache()
        yield rois, logits
        if depth_pairs is not None and any(depth_pairs.counts):
            slots = depth_pairs.slots
            rois = RoIs.from_padded(depth_pairs.boxes[slots], slots, slots != NONE, depth_pairs)
            yield rois, rois.true_masks(2 * ROI_SIDE).logit(eps=0.01)

    def _things(
        self, features: Features, found: Detections, mask_logits: Tensor, sizes: Tensor, size: Size
    ) -> Things:
        """Rows that score 0 get empty masks, and are in no pair."""
        pyramid = [features[name] for name in self.in_features]
        rois = pool_regions(self.pooler, pyramid, regions_of(found.boxes))
        with torch.autocast(sizes.device.type, enabled=False):  # bf16 cannot count cells
            probabilities = mask_logits.sigmoid() * (found.scores > 0)[..., None, None]
            ys, xs = (centres(0, (length + _STRIDE - 1) // _STRIDE, sizes) for length in size)
            masks = paste(probabilities, found.boxes / _STRIDE, ys, xs) >= 0.5
            pairs = overlapping(masks.flatten(2), masks.sum((2, 3)), self.min_overlap)
        small = F.adaptive_avg_pool2d(probabilities.flatten(0, 1)[:, None], ROI_SIDE)
        frames = F.pad((sizes.flip(1) / _STRIDE).ceil(), (2, 0))[:, None]
        rois = torch.cat([rois, small], 1)
        return Things(found.classes, found.scores, masks, rois, pairs, inside(frames, ys, xs))


def _truth(things: Things, ids: Tensor, targets: Targets) -> Truth:
    masks = targets.masks
    assert isinstance(masks, IdMaps)
    owners = masks.maps[:, _STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE]
    is_owner = owners[:, None] == masks.ids[targets.slots][..., None, None]
    labels = (is_owner * (targets.classes[targets.slots] + 1)[..., None, None]).sum(1) - 1
    with torch.autocast(ids.device.type, enabled=False):
        return Truth(ids, in_front(things.masks.flatten(2), ids, owners.flatten(1)), labels)
