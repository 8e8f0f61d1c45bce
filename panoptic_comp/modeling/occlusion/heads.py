"""Training and asking the learned orders, on the masks that a model predicts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import select_foreground_proposals
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from panoptic_comp.data.masks import SegmentMasks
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
from panoptic_comp.modeling.pooler import PortableROIPooler
from panoptic_comp.ops.resample import paste
from panoptic_comp.structures import Evidence, Size

_STRIDE = 4
# Of an image's foreground proposals, in training.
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
        scales = [1 / shape.stride for shape in input_shape.values()]
        self.pooler = PortableROIPooler(ROI_SIDE, scales, sampling_ratio=1)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        ours, stock = cfg.PANOPTIC_COMP.OCCLUSION, cfg.MODEL.ROI_HEADS
        if unknown := [name for name in ours.HEADS if name not in LEARNED]:
            raise UserError(
                f'PANOPTIC_COMP.OCCLUSION.HEADS has "{unknown[0]}". '
                f"Choose from: {', '.join(LEARNED)}."
            )
        widths = input_shape[stock.IN_FEATURES[0]].channels, ours.CONV_DIM, ours.FC_DIM
        return {
            "input_shape": {name: input_shape[name] for name in stock.IN_FEATURES},
            "heads": {
                name: SpatialRanking(stock.NUM_CLASSES)
                if name == "SRM"
                else OcclusionClassifier(*widths, stock.NUM_CLASSES * name.endswith("+"))
                for name in ours.HEADS
            },
            "min_overlap": ours.MIN_OVERLAP,
        }

    def forward(self, features: dict[str, Tensor], evidence: Evidence) -> dict[str, Tensor]:
        """`Evidence.verdicts`, from the features of that one image."""
        rows = (evidence.scores >= _MIN_SCORE).nonzero()[:, 0]
        some = evidence.select(rows)
        rois = self._pool(features, [Boxes(some.boxes)])
        things = self._things(some.boxes, some.classes, some.mask_logits, rois, some.input_size)
        verdicts = {}
        for name, head in self.heads.items():
            verdicts[name] = evidence.scores.new_zeros(len(evidence.scores), len(evidence.scores))
            verdicts[name][rows[:, None], rows] = head(things)
        return verdicts

    def losses(
        self,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances],
        roi_heads: Any,
        depth_pairs: Sequence[Instances] = (),
    ) -> dict[str, Tensor]:
        """`depth_pairs` are the mapper's: for each image, the whole masks around its pastes."""
        if not isinstance(targets[0].gt_masks, SegmentMasks):
            raise UserError("Learned orders train on panoptic_comp.build_train_loader(cfg).")
        with torch.no_grad():
            sampled = roi_heads.label_and_sample_proposals(proposals, targets)
            found = select_foreground_proposals(sampled, roi_heads.num_classes)[0]
            found = [image[torch.randperm(len(image))[:_MAX_MASKS]] for image in found]
            boxes = [image.proposal_boxes for image in found]
            masks = roi_heads.mask_logits(features, boxes, [image.gt_classes for image in found])
        # Autocast would reuse the weights that it has just cast, which take no gradient.
        torch.clear_autocast_cache()
        pooled = self._pool(features, boxes).split([len(image) for image in found])
        images = []
        for image, target, logits, rois in zip(found, targets, masks, pooled, strict=True):
            corners = image.proposal_boxes.tensor
            things = self._things(corners, image.gt_classes, logits, rois, image.image_size)
            ids = (image.gt_masks if len(image) else target.gt_masks[:0]).ids
            images.append((things, _truth(things, ids, target)))
        images += self._pasted(features, depth_pairs, targets)
        heads: dict[str, Any] = dict(self.heads)
        return {
            f"loss_{name}": torch.stack([head.loss(*image) for image in images]).mean()
            for name, head in heads.items()
        }

    def _pasted(
        self, features: dict[str, Tensor], pairs: Sequence[Instances], targets: list[Instances]
    ) -> Iterator[tuple[Things, Truth]]:
        if not any(map(len, pairs)):
            return
        pooled = self._pool(features, [image.gt_boxes for image in pairs])
        counts = [len(image) for image in pairs]
        for image, target, rois in zip(pairs, targets, pooled.split(counts), strict=True):
            if len(image):
                corners = image.gt_boxes.tensor
                masks = image.gt_masks.crop_and_resize(corners, 2 * ROI_SIDE)
                logits = masks.float().logit(eps=0.01)
                things = self._things(corners, image.gt_classes, logits, rois, image.image_size)
                yield things, _truth(things, image.gt_masks.ids, target)

    def _pool(self, features: dict[str, Tensor], boxes: list[Boxes]) -> Tensor:
        return self.pooler([features[name] for name in self.in_features], boxes)

    def _things(
        self, boxes: Tensor, classes: Tensor, mask_logits: Tensor, rois: Tensor, size: Size
    ) -> Things:
        with torch.autocast(boxes.device.type, enabled=False):  # bf16 cannot count cells
            probabilities = mask_logits.sigmoid()
            cells = [math.ceil(length / _STRIDE) for length in size]
            masks = paste(probabilities, boxes / _STRIDE, *cells) >= 0.5
            pairs = overlapping(masks.flatten(1), masks.sum((1, 2)), self.min_overlap)
        small = F.adaptive_avg_pool2d(probabilities[:, None], ROI_SIDE)
        return Things(classes, masks, torch.cat([rois, small], 1), pairs)


def _truth(things: Things, ids: Tensor, target: Instances) -> Truth:
    id_map = target.gt_masks.id_map
    ys, xs = (
        (torch.arange(cells, device=ids.device) * _STRIDE + _STRIDE // 2).clamp(max=length - 1)
        for cells, length in zip(things.masks.shape[1:], id_map.shape, strict=True)
    )
    owners = id_map[ys[:, None], xs].long()
    class_of_id = owners.new_full((int(id_map.max()) + 1,), -1)
    class_of_id[target.gt_masks.ids.long()] = target.gt_classes
    with torch.autocast(ids.device.type, enabled=False):
        front = in_front(things.masks.flatten(1), ids, owners.flatten())
    return Truth(ids, front, class_of_id[owners])
