"""Proposals, detections and training RoIs of a whole batch, as tensors.

Shapes: B images, P proposals, D detections, R RoIs in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from panoptic_comp.modeling.targets import NONE, Targets
from panoptic_comp.structures import Size


class Proposals(NamedTuple):
    boxes: Tensor  # (B, P, 4)
    logits: Tensor  # (B, P), minus infinity for padding
    sizes: Tensor  # (B, 2): each image's height and width, in fp32

    @property
    def is_real(self) -> Tensor:
        return self.logits > -torch.inf

    @classmethod
    def from_instances(cls, instances: Sequence[Instances]) -> "Proposals":
        boxes = [image.proposal_boxes.tensor for image in instances]
        logits = [image.objectness_logits.float() for image in instances]
        # One more row lets every image have some, if only padding.
        return cls(
            pad_sequence([*boxes, boxes[0].new_zeros(1, 4)], batch_first=True)[:-1],
            pad_sequence([*logits, logits[0].new_zeros(1)], True, -torch.inf)[:-1],
            boxes[0].new_tensor([image.image_size for image in instances]),
        )

    def to_instances(self, sizes: Sequence[Size]) -> list[Instances]:
        return [
            Instances(size, proposal_boxes=Boxes(boxes[rows]), objectness_logits=logits[rows])
            for size, boxes, logits, rows in zip(
                sizes, self.boxes, self.logits, self.is_real, strict=True
            )
        ]


class Detections(NamedTuple):
    boxes: Tensor  # (B, D, 4)
    classes: Tensor  # (B, D)
    scores: Tensor  # (B, D), 0 for the padding, which comes last

    def to_instances(self, sizes: Sequence[Size]) -> list[Instances]:
        return [
            Instances(size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)[
                scores > 0
            ]
            for size, boxes, classes, scores in zip(sizes, *self, strict=True)
        ]


@dataclass(frozen=True)
class RoIs:
    """The RoIs that a training step has sampled, without padding."""

    regions: Tensor  # (R, 5): the image's index, and the box
    things: Tensor  # (R,): the thing that each shows, or NONE for background
    targets: Targets
    places: Tensor  # (R,) in the flattened (B, S) sample that they came from
    sample_shape: tuple[int, ...]

    @classmethod
    def from_padded(
        cls, boxes: Tensor, things: Tensor, is_real: Tensor, targets: Targets
    ) -> "RoIs":
        """From a sample of (B, S, 4) boxes and (B, S) things."""
        places = is_real.flatten().nonzero()[:, 0]
        return cls(
            regions_of(boxes)[places], things.flatten()[places], targets, places, is_real.shape
        )

    @classmethod
    def from_instances(cls, sampled: Sequence[Instances]) -> "RoIs":
        """From the foreground proposals that stock RoI heads give a mask head."""
        boxes = torch.cat([image.proposal_boxes.tensor for image in sampled])
        targets = Targets.from_instances(sampled, boxes.device)
        things = torch.arange(len(boxes), device=boxes.device)
        return cls.from_rows(targets.images[:-1], boxes, things, targets)

    @classmethod
    def from_rows(cls, images: Tensor, boxes: Tensor, things: Tensor, targets: Targets) -> "RoIs":
        """From (R,) images, (R, 4) boxes and (R,) things, with no padded sample behind them."""
        rows = torch.arange(len(boxes), device=boxes.device)
        return cls(torch.cat([images[:, None], boxes], 1), things, targets, rows, (1, len(rows)))

    @property
    def boxes(self) -> Tensor:
        return self.regions[:, 1:]

    @property
    def true_boxes(self) -> Tensor:
        return self.targets.boxes[self.things]

    @cached_property
    def classes(self) -> Tensor:
        """(R,). They mean nothing for background."""
        return self.targets.classes[self.things]

    @cached_property
    def foreground_rows(self) -> Tensor:
        return (self.things != NONE).nonzero()[:, 0]

    @cached_property
    def foreground(self) -> "RoIs":
        rows = self.foreground_rows
        return replace(
            self, regions=self.regions[rows], things=self.things[rows], places=self.places[rows]
        )

    def labels(self, background: int) -> Tensor:
        return self.classes.where(self.things != NONE, background)

    def true_masks(self, side: int) -> Tensor:
        """(R, side, side) floats within the RoIs, which must all be foreground."""
        return self.targets.crop_masks(self.things, self.boxes, side).float()

    def padded(self, values: Tensor) -> Tensor:
        """(B, S, ...) from (R, ...), with zeros where the sample had no RoI."""
        return unflatten_rows(values, self.places, self.sample_shape)


def regions_of(boxes: Tensor) -> Tensor:
    """(B * N, 5) regions from (B, N, 4) boxes."""
    images = torch.arange(boxes.shape[0], device=boxes.device, dtype=boxes.dtype)
    return torch.cat([images[:, None, None].expand(-1, boxes.shape[1], 1), boxes], 2).flatten(0, 1)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """(B, K, ...): for each image, its (B, K) rows of (B, N, ...) values."""
    index = rows.view(*rows.shape, *[1] * (values.dim() - 2))
    return values.gather(1, index.expand(-1, -1, *values.shape[2:]))


def unflatten_rows(values: Tensor, places: Tensor, shape: Sequence[int]) -> Tensor:
    """(B, S, ...) with the (R, ...) values at their flat `places`, and zeros elsewhere."""
    padded = values.new_zeros(shape[0] * shape[1], *values.shape[1:])
    return padded.index_copy(0, places, values).unflatten(0, shape)
