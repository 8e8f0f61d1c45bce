"""Test-time augmentation: an image at several scales, and mirrored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T

from panoptic_comp.config.model import pooling_iou
from panoptic_comp.data.mapper import AtLeastOnePixel
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.pooling import EvidencePool, mirrored
from panoptic_comp.structures import Evidence, Size

Inputs = list[dict[str, Any]]


@dataclass(frozen=True)
class MultiScaleFlip:
    short_sides: Sequence[int]
    max_size: int
    flip: bool
    nms_thresh: float = 0.5
    max_detections: int = 100

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "MultiScaleFlip":
        views = cfg.TEST.AUG
        if not views.MIN_SIZES:
            raise UserError("TEST.AUG.MIN_SIZES is empty. Give one short side or more.")
        limits = pooling_iou(cfg), cfg.TEST.DETECTIONS_PER_IMAGE
        return cls(views.MIN_SIZES, views.MAX_SIZE, views.FLIP, *limits)

    def evidence(
        self, network: Callable[[Inputs], list[Evidence]], inputs: dict[str, Any]
    ) -> Evidence:
        """One image's evidence, pooled. The middle scale sets the semantic resolution."""
        photo = inputs["image"].permute(1, 2, 0).cpu().byte().numpy()
        height, width = original_size(inputs, photo.shape[:2])
        sides = sorted(self.short_sides)
        sides.insert(0, sides.pop(len(sides) // 2))
        flips = [False, True][: 1 + self.flip]
        pool = EvidencePool(self.nms_thresh, self.max_detections)
        for side in sides:
            resize = AtLeastOnePixel(T.ResizeShortestEdge(side, self.max_size, "choice"))
            pixels = resize.get_transform(photo).apply_image(photo)
            image = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
            for is_flipped in flips:
                view = image.flip(2) if is_flipped else image
                (evidence,) = network([{"image": view, "height": height, "width": width}])
                evidence = mirrored(evidence) if is_flipped else evidence
                pool.add_things(evidence)
                pool.add_semantic(evidence, 1 / (len(sides) * len(flips)))
        return pool.result()


def original_size(inputs: dict[str, Any], input_size: Size) -> Size:
    return inputs.get("height", input_size[0]), inputs.get("width", input_size[1])
