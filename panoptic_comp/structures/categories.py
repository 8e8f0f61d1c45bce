"""A dataset's classes, and the only conversion between its ids and a model's indices."""

import colorsys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Color = tuple[int, int, int]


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
