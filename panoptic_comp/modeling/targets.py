"""A batch's ground truth as a few tensors, so that losses need no loop over images.

Shapes: B images, T things in all, G things in the fullest image, R RoIs, (H, W) padded pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor

from panoptic_comp.data.masks import SAMPLES, SegmentMasks, cell_centres, filled_cells
from panoptic_comp.structures import Size

NONE = -1  # in place of a thing's index


def pad_batch(maps: Sequence[Tensor], size: Size, fill: int, device: torch.device) -> Tensor:
    """(B, ..., H, W) on the device. Pinned tensors are copied without a wait."""
    dtype = reduce(torch.promote_types, {one.dtype for one in maps})
    batch = torch.full((len(maps), *maps[0].shape[:-2], *size), fill, dtype=dtype, device=device)
    for padded, one in zip(batch, maps, strict=True):
        padded[..., : one.shape[-2], : one.shape[-1]].copy_(one, non_blocking=True)
    return batch


class IdMaps:
    """The masks that our mapper gives."""

    def __init__(self, masks: Sequence[SegmentMasks], size: Size, device: torch.device) -> None:
        self.maps = pad_batch([one.id_map for one in masks], size, 0, device)
        # The last id, which no pixel has, is that of NONE.
        self.ids = torch.cat([*(one.ids for one in masks), masks[0].ids.new_full((1,), -1)])
        self.ids = _upload(self.ids, device)
        self.sizes = _upload(torch.tensor([one.id_map.shape for one in masks]), device)
        self.uncut = None
        if uncut := [_upload(m.uncut, device).flatten() for m in masks if m.uncut is not None]:
            self.uncut = torch.cat(uncut)
            self.starts = _upload(torch.tensor([0, *accumulate(map(len, uncut))]), device)

    def crop(self, things: Tensor, images: Tensor, boxes: Tensor, side: int) -> Tensor:
        images, ids = images[:, None, None], self.ids[things][:, None, None]
        sizes = self.sizes[images[:, 0, 0]]
        ys, xs = cell_centres(boxes, side * SAMPLES, sizes)
        if self.uncut is None:
            return filled_cells(self.maps[images, ys, xs] == ids)
        height, width = sizes[:, :, None, None].unbind(1)
        return filled_cells(self.uncut[self.starts[images] + (ids * height + ys) * width + xs])


class StockMasks(NamedTuple):
    """Detectron2's polygons or bitmaps, which crop themselves image by image."""

    masks: Sequence[Any]
    starts: Sequence[int]  # the index of each image's first thing

    def crop(self, things: Tensor, images: Tensor, boxes: Tensor, side: int) -> Tensor:
        crops = torch.zeros(len(things), side, side, dtype=torch.bool, device=boxes.device)
        for image in images.unique().tolist():
            rows = images == image
            masks = self.masks[image][(things[rows] - self.starts[image]).cpu()]
            crops[rows] = masks.crop_and_resize(boxes[rows], side).to(crops.device)
        return crops


class Selection(NamedTuple):
    """N of the things, also laid out as (B, K) with each image's first."""

    things: Tensor  # (N,)
    places: Tensor  # (N,) in the flattened layout
    slots: Tensor  # (B, K) the things, padded with NONE


@dataclass(frozen=True)
class Targets:
    """Things are numbered through the batch. A last, empty row is what NONE indexes."""

    boxes: Tensor  # (T + 1, 4)
    classes: Tensor  # (T + 1,)
    images: Tensor  # (T + 1,)
    slots: Tensor  # (B, G): each image's things, padded with NONE
    counts: Sequence[int]
    masks: IdMaps | StockMasks

    @classmethod
    def from_instances(
        cls, instances: Sequence[Instances], device: torch.device, size: Size | None = None
    ) -> "Targets":
        """`size` is that of the padded batch. An image without things needs no fields."""
        counts = [len(image) for image in instances]
        starts = [0, *accumulate(counts)]
        boxes = [image.gt_boxes.tensor for image in instances if len(image)]
        classes = [image.gt_classes for image in instances if len(image)]
        is_thing = torch.arange(max(1, *counts)) < torch.tensor(counts)[:, None]
        slots = (is_thing.flatten().cumsum(0).view_as(is_thing) - 1).where(is_thing, NONE)
        masks = [image.get_fields().get("gt_masks") for image in instances]
        size = size or (
            max(i.image_size[0] for i in instances),
            max(i.image_size[1] for i in instances),
        )
        is_ours = all(isinstance(one, SegmentMasks) for one in masks)
        return cls(
            _upload(_with_empty_row(boxes or [torch.zeros(0, 4)]), device),
            _upload(_with_empty_row(classes or [slots.new_zeros(0)]), device),
            _upload(_with_empty_row([is_thing.nonzero()[:, 0]]), device),
            _upload(slots, device),
            counts,
            IdMaps(masks, size, device) if is_ours else StockMasks(masks, starts),
        )

    def crop_masks(self, things: Tensor, boxes: Tensor, side: int) -> Tensor:
        """(R, side, side) bool: the masks of (R,) things, within (R, 4) boxes."""
        return self.masks.crop(things, self.images[things], boxes, side)

    def regions(self, things: Tensor) -> Tensor:
        """(R, 5): the things' images and boxes, as RoIAlign takes them."""
        return torch.cat([self.images[things][:, None], self.boxes[things]], 1)

    def choose(self, counts: Sequence[int]) -> Selection:
        """At random, that many of each image's things."""
        tickets = torch.rand(self.slots.shape, device=self.slots.device) + (self.slots == NONE)
        is_chosen = torch.arange(max(1, *counts)) < torch.tensor(counts)[:, None]
        slots = self.slots.gather(1, tickets.argsort(1)[:, : is_chosen.shape[1]])
        places = _upload(is_chosen.flatten().nonzero()[:, 0], slots.device)
        slots = slots.where(_upload(is_chosen, slots.device), NONE)
        return Selection(slots.flatten()[places], places, slots)


def _with_empty_row(parts: list[Tensor]) -> Tensor:
    return torch.cat([*parts, parts[0].new_zeros(1, *parts[0].shape[1:])])


def _upload(x: Tensor, device: torch.device) -> Tensor:
    return x.to(device, non_blocking=True)
