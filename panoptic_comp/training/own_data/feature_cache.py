"""Training on each augmented image several times, for one pass of the frozen backbone.

A view is an image with its augmentations and targets. Views are gathered in rounds: each is trained
on as it is made, and the round's views are then gone through again with their features at hand.
"""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.training.prefetch import map_tensors

Batch = list[dict[str, Any]]

_SLOT = "cached_features"
# How often the views of a round are used, if the round ends because the cache is full.
_PASSES = 4
# New views are made in this share of a run; in twice as much if some images are still unseen.
_FRESH_SHARE = 0.35


@dataclass
class _Slot:
    """A view's place for its features. They are in host memory, at half precision."""

    levels: dict[str, Tensor] | None = None


class FeatureCache:
    def __init__(self, limit: float) -> None:
        """`limit` is in bytes, for the views and their features together."""
        self.limit = limit
        self.size = 0
        self.is_full = False

    def batches(
        self, loader: Iterable[Batch], images: int, progress: Callable[[], float]
    ) -> Iterator[Batch]:
        """An endless stream of batches, of which only some are taken from `loader`.

        Args:
            images: the size of the training set.
            progress: gives how much of the run is done, from 0 to 1.
        """
        fresh, made, start = iter(loader), 0, progress()

        def has_enough() -> bool:
            share = _FRESH_SHARE * (1 if made >= images else 2)
            return progress() - start >= share * (1 - start)

        while True:
            views: Batch = []
            self.size, self.is_full = 0, False
            while not (views and (self.is_full or has_enough())):
                batch = [self._keep(view) for view in next(fresh)]
                views, made = views + batch, made + len(batch)
                yield batch
            if views := [view for view in views if view[_SLOT].levels]:
                for _ in range(_PASSES - 1) if self.is_full else count():
                    yield from _shuffled_batches(views, len(batch))

    @contextmanager
    def serving(self, network: Any, current_batch: Callable[[], Batch]) -> Iterator[None]:
        """Within it, the network's training steps take their features from the cache."""
        backbone = network.backbone.bottom_up
        compute = backbone.forward
        strides = {name: shape.stride for name, shape in backbone.output_shape().items()}

        def features_of(image: Tensor, view: dict[str, Any]) -> dict[str, Tensor]:
            if (levels := view[_SLOT].levels) is None:
                # The features must not depend on the padding that other images have caused.
                height, width = network.padded_size([view["image"].shape[1:]])
                computed = compute(image[None, :, :height, :width])
                levels = {name: level.to("cpu", torch.float16) for name, level in computed.items()}
                if self._reserve(sum(level.nbytes for level in levels.values())):
                    view[_SLOT].levels = levels
            return dict(levels)

        def forward(images: Tensor) -> Any:
            if not network.training:
                return compute(images)
            found = [features_of(*pair) for pair in zip(images, current_batch(), strict=True)]
            return {
                name: _joined([levels[name] for levels in found], images, stride)
                for name, stride in strides.items()
            }

        backbone.forward = forward
        try:
            yield
        finally:
            del backbone.forward

    def _keep(self, view: dict[str, Any]) -> dict[str, Any]:
        def copy(tensor: Tensor) -> Tensor:
            self._reserve(tensor.nbytes)
            return tensor.clone()  # A worker's tensor holds shared memory and an open file.

        return {**map_tensors(copy, view), _SLOT: _Slot()}

    def _reserve(self, size: int) -> bool:
        self.is_full |= self.size + size > self.limit
        self.size += 0 if self.is_full else size
        return not self.is_full


def _shuffled_batches(views: Batch, size: int) -> Iterator[Batch]:
    """Wide and tall images are kept apart, so that batches need little padding."""
    shuffled = random.sample(views, len(views))
    shuffled.sort(key=lambda view: view["image"].shape[1] < view["image"].shape[2])
    batches = [shuffled[first : first + size] for first in range(0, len(shuffled), size)]
    yield from random.sample(batches, len(batches))


def _joined(levels: list[Tensor], images: Tensor, stride: int) -> Tensor:
    """(B, D, h, w) from each image's (1, D, h', w'), padded like `images` and on their device."""
    rows, columns = (-(-length // stride) for length in images.shape[2:])
    moved = (level.to(images.device).to(images.dtype) for level in levels)
    padded = [F.pad(x, (0, columns - x.shape[3], 0, rows - x.shape[2])) for x in moved]
    return torch.cat(padded).contiguous(memory_format=torch.channels_last)
