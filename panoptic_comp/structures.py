"""The three value types that pass between the parts of the package.

Shapes: N detections, C semantic classes, (H, W) pixels.
"""

import colorsys
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

Color = tuple[int, int, int]
Size = tuple[int, int]  # height, width

VOID = 0  # the id of pixels in no segment


@dataclass(frozen=True)
class Categories:
    """A dataset's classes. A class's position is its model index: things first, then stuff."""

    names: tuple[str, ...]
    ids: tuple[int, ...]
    colors: tuple[Color, ...]
    num_things: int

    @classmethod
    def from_coco(cls, entries: Iterable[Mapping[str, Any]]) -> "Categories":
        ordered = sorted(entries, key=lambda entry: (not int(entry["isthing"]), int(entry["id"])))
        return cls(
            names=tuple(str(entry["name"]) for entry in ordered),
            ids=tuple(int(entry["id"]) for entry in ordered),
            colors=tuple(_color(entry) for entry in ordered),
            num_things=sum(bool(int(entry["isthing"])) for entry in ordered),
        )

    def to_coco(self) -> list[dict[str, Any]]:
        return [
            {"id": id_, "name": name, "isthing": int(self.is_thing(index)), "color": list(color)}
            for index, (id_, name, color) in enumerate(
                zip(self.ids, self.names, self.colors, strict=True)
            )
        ]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def num_stuff(self) -> int:
        return len(self) - self.num_things

    def is_thing(self, index: int) -> bool:
        return index < self.num_things

    @cached_property
    def index_of_id(self) -> dict[int, int]:
        return {id_: index for index, id_ in enumerate(self.ids)}

    def indices_in(self, other: "Categories") -> list[int | None]:
        """Each class's index in `other`, by name and kind; None where it has no such class.

        Ids only tell apart classes of one name.
        """
        namesakes: dict[tuple[str, bool], list[int]] = {}
        for index, name in enumerate(other.names):
            namesakes.setdefault((name, other.is_thing(index)), []).append(index)
        indices: list[int | None] = []
        for index, (name, id_) in enumerate(zip(self.names, self.ids, strict=True)):
            found = namesakes.get((name, self.is_thing(index)), [])
            if len(found) > 1:
                found = [candidate for candidate in found if other.ids[candidate] == id_]
            indices.append(found[0] if found else None)
        return indices


def _color(entry: Mapping[str, Any]) -> Color:
    """The dataset's own RGB colour, or one that depends on the name alone."""
    rgb = entry.get("color")
    if not (isinstance(rgb, list | tuple) and len(rgb) == 3):
        digest = zlib.crc32(str(entry["name"]).encode())
        hue, tone = digest % 360 / 360, digest // 360 % 100 / 100
        saturation = (0.7 if int(entry["isthing"]) else 0.35) + 0.3 * tone
        rgb = [255 * part for part in colorsys.hsv_to_rgb(hue, saturation, 1 - 0.25 * tone)]
    return int(rgb[0]), int(rgb[1]), int(rgb[2])


@dataclass(frozen=True)
class Evidence:
    """What a network believes about one image, before any decision."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1, in pixels of the network's input
    classes: Tensor  # (N,)
    scores: Tensor  # (N,)
    mask_logits: Tensor  # (N, m, m), each spanning its box
    # (C, h, w), for all classes, or for "any thing" and then the stuff. It may cover padding.
    semantic_logits: Tensor
    semantic_stride: int
    input_size: Size
    original_size: Size
    # By learned occlusion head, (N, N): positive where the row is in front of the column.
    verdicts: Mapping[str, Tensor] = field(default_factory=dict)

    def boxes_at(self, size: Size) -> Tensor:
        """(N, 4) boxes in an image of another size."""
        x_scale, y_scale = size[1] / self.input_size[1], size[0] / self.input_size[0]
        return self.boxes * self.boxes.new_tensor([x_scale, y_scale, x_scale, y_scale])

    def select(self, rows: Tensor | slice) -> "Evidence":
        """The same evidence with some of its detections."""
        return replace(
            self,
            boxes=self.boxes[rows],
            classes=self.classes[rows],
            scores=self.scores[rows],
            mask_logits=self.mask_logits[rows],
            verdicts={name: pairs[rows][:, rows] for name, pairs in self.verdicts.items()},
        )


@dataclass(frozen=True)
class Segment:
    id: int
    category: int  # a model index
    is_crowd: bool = False
    score: float | None = None


@dataclass(frozen=True, eq=False)
class Panoptic:
    """Ground truth or a prediction. Every id but VOID has one segment, and the other way round."""

    ids: np.ndarray  # (H, W) int32
    segments: tuple[Segment, ...]

    def classes(self) -> np.ndarray:
        """Each segment's class."""
        return np.array([segment.category for segment in self.segments], dtype=np.int64)

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Each id's place in `segments`, counted from 1; 0 for VOID."""
        known = np.array([VOID, *(segment.id for segment in self.segments)], dtype=np.int32)
        order = np.argsort(known).astype(np.int32)
        # Looked up once for each run of equal pixels.
        flat = ids.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        found = order[np.searchsorted(known[order], flat[starts])]
        return found.repeat(np.diff(starts, append=len(flat))).reshape(ids.shape)

    def relabelled(self, new_index: Sequence[int]) -> "Panoptic":
        """The same segments, with each class index looked up in `new_index`."""
        return Panoptic(
            self.ids, tuple(replace(s, category=new_index[s.category]) for s in self.segments)
        )
