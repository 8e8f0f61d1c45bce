"""A dataset's classes, and the only conversion between its ids and a model's indices."""

import colorsys
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

Color = tuple[int, int, int]


@dataclass(frozen=True)
class Categories:
    """A dataset's classes. A class's position is its model index: things first, then stuff."""

    names: tuple[str, ...]
    ids: tuple[int, ...]
    colors: tuple[Color, ...]
    num_things: int
    # The ids of classes that a reader added, such as the background, and that no file uses.
    implicit_ids: tuple[int, ...] = field(default=(), compare=False, repr=False)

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

    @property
    def thing_names(self) -> tuple[str, ...]:
        return self.names[: self.num_things]

    def is_thing(self, index: int) -> bool:
        return index < self.num_things

    @cached_property
    def index_of_id(self) -> dict[int, int]:
        return {id_: index for index, id_ in enumerate(self.ids)}

    def indices_in(self, other: "Categories", used: Collection[int] = ()) -> list[int | None]:
        """Each class's index in `other`, by name and kind; None where it has no such class.

        Of several classes with one name, those that `other`'s labels have `used` come first, and
        then the one with the same id.
        """
        own = list(self._keys())
        namesakes: dict[tuple[str, bool], list[int]] = {}
        for index, key in enumerate(other._keys()):
            namesakes.setdefault(key, []).append(index)
        indices: list[int | None] = []
        for key, id_ in zip(own, self.ids, strict=True):
            found = namesakes.get(key, [])
            found = [index for index in found if index in used] or found
            if len(found) > 1 and own.count(key) == 1 and other.ids[found[0]] == 0:
                # Roboflow puts an unused parent at id 0, often named like its only child.
                found = found[1:]
            if len(found) > 1:
                found = [index for index in found if other.ids[index] == id_]
            indices.append(found[0] if found else None)
        return indices

    def joined(self, other: "Categories", indices: Iterable[int]) -> "Categories":
        """These classes, and those of `other` at `indices` under new ids."""
        entries = other.to_coco()
        first_id = max(self.ids, default=0) + 1
        added = [{**entries[index], "id": id_} for id_, index in enumerate(indices, first_id)]
        return Categories.from_coco([*self.to_coco(), *added])

    def _keys(self) -> Iterable[tuple[str, bool]]:
        return ((class_key(name), self.is_thing(index)) for index, name in enumerate(self.names))


def class_key(name: object) -> str:
    """The same for names that differ by Unicode form, URL escapes or the spaces around them."""
    return unicodedata.normalize("NFC", unquote(str(name))).strip()


def _color(entry: Mapping[str, Any]) -> Color:
    """The dataset's own RGB colour, or one that depends on the name alone."""
    rgb = entry.get("color")
    if not (isinstance(rgb, list | tuple) and len(rgb) == 3):
        digest = zlib.crc32(str(entry["name"]).encode())
        hue, tone = digest % 360 / 360, digest // 360 % 100 / 100
        saturation = (0.7 if int(entry["isthing"]) else 0.35) + 0.3 * tone
        rgb = [255 * part for part in colorsys.hsv_to_rgb(hue, saturation, 1 - 0.25 * tone)]
    return int(rgb[0]), int(rgb[1]), int(rgb[2])
