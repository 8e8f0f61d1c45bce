"""Carrying what a model has learnt of its classes over to another set of classes.

An output layer has a row of weights for each class. A class that the model knew takes its old row,
and a new one starts from the mean row of its kind.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from panoptic_comp.structures import Categories

# COCO adds these to plain names, as in "sky-other-merged" and "door-stuff".
_COCO_SUFFIXES = re.compile(r"(-other|-stuff|-merged)+$")
# Pascal VOC's names, and other common ones, for COCO's classes.
_SYNONYMS = {
    "people": "person",
    "human": "person",
    "pedestrian": "person",
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "sidewalk": "pavement",
}


@dataclass(frozen=True)
class ClassChange:
    old: Categories
    new: Categories

    @cached_property
    def sources(self) -> list[int | None]:
        """Each new class's index among the old ones, if it is there. Its kind may have changed."""
        indices = {_plain(name): index for index, name in enumerate(self.old.names)}
        sources = self.new.indices_in(self.old)
        for row, name in enumerate(map(_plain, self.new.names)):
            spellings = name, _SYNONYMS.get(name), name.removesuffix("s"), name.removesuffix("es")
            if sources[row] is None:
                sources[row] = next((indices[one] for one in spellings if one in indices), None)
        return sources

    @property
    def kept(self) -> list[str]:
        pairs = zip(self.new.names, self.sources, strict=True)
        return [name for name, source in pairs if source is not None]

    def things(self, rows: Tensor) -> Tensor:
        """A row for each new thing class, from one for each old thing class."""
        return _pick(rows, self.sources[: self.new.num_things], rows.mean(0))


# From a layer's old rows, the change and the number of rows wanted. None if they cannot be had.
Layout = Callable[[Tensor, ClassChange, int], Tensor | None]


def things_alone(rows: Tensor, change: ClassChange, count: int) -> Tensor:
    return change.things(rows)


def things_and_background(rows: Tensor, change: ClassChange, count: int) -> Tensor:
    return torch.cat([change.things(rows[:-1]), rows[-1:]])


def mask_channels(rows: Tensor, change: ClassChange, count: int) -> Tensor:
    """Either side may have one channel for all the classes."""
    if len(rows) == 1:
        return rows.expand(count, *rows.shape[1:])
    return change.things(rows) if count == change.new.num_things else rows.mean(0, keepdim=True)


def box_deltas(rows: Tensor, change: ClassChange, count: int) -> Tensor:
    """Four rows for each class, or for all of them."""
    boxes = mask_channels(rows.unflatten(0, (-1, 4)), change, count // 4)
    return boxes.flatten(0, 1)


def semantic_channels(rows: Tensor, change: ClassChange, count: int) -> Tensor | None:
    """Either side may have PanopticFPN's layout, with one channel for all things."""
    old, new = change.old, change.new
    if len(rows) != len(old):
        rows = torch.cat([rows[:1].expand(old.num_things, *rows.shape[1:]), rows[1:]])
    if len(rows) != len(old):
        return None
    mean_thing, mean_stuff = (
        (kind if len(kind) else rows).mean(0) for kind in rows.tensor_split([old.num_things])
    )
    things = _pick(rows, change.sources[: new.num_things], mean_thing)
    stuff = _pick(rows, change.sources[new.num_things :], mean_stuff)
    return torch.cat([things if count == len(new) else mean_thing[None], stuff])


def _pick(rows: Tensor, sources: list[int | None], otherwise: Tensor) -> Tensor:
    indices = [len(rows) if source is None else min(source, len(rows)) for source in sources]
    return torch.cat([rows, otherwise[None]])[indices]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", _COCO_SUFFIXES.sub("", name.casefold()))
