"""One reader for each label format.

To add a format, add a file here whose `FORMAT` is an instance of a subclass of `LabelFormat`. A
format that outlines its objects subclasses `data.shapes.ShapesFormat`, and only has to list them.
"""

from __future__ import annotations

import pkgutil
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from panoptic_comp.data.coco_json import compact_entry
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json

if TYPE_CHECKING:
    from panoptic_comp.data.dataset import Dataset, Record
    from panoptic_comp.data.labels import Source
    from panoptic_comp.data.problems import Problems
    from panoptic_comp.structures import Panoptic

# The name of the only split of a dataset that has not been split.
WHOLE = "all"
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class LabelPath:
    """The file or folder that a user named. A JSON file is parsed once, whoever looks at it."""

    path: Path

    @property
    def is_json(self) -> bool:
        return not self.path.is_dir() and self.path.suffix.lower() not in (".yaml", ".yml", ".txt")

    @cached_property
    def content(self) -> Any:
        """None for what is no JSON file."""
        return read_json(self.path, compact_entry) if self.is_json else None


@dataclass(frozen=True)
class LabelLayout(ABC):
    """A way to lay labels out on disk, which may only point to the files of another format."""

    # How the layout is named to a user whose labels are in none that we know.
    description: ClassVar[str]
    # Layouts are tried in this order, because a folder can hold more than one.
    rank: ClassVar[int]

    @abstractmethod
    def recognises(self, labels: LabelPath) -> bool: ...

    def splits(self, source: Source) -> dict[str, Source]:
        """By "train", "val" and "test", or WHOLE alone."""
        return {WHOLE: source}


class LabelFormat(LabelLayout):
    """Reads labels in two steps: all the records at once, and then one image's pixels at a time."""

    # Whether its masks may overlap, so that they hold parts that the panoptic map hides.
    has_uncut_masks: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """What a record has as its `format`."""
        return type(self).__module__.rpartition(".")[2]

    @abstractmethod
    def read(self, source: Source, labels: LabelPath, problems: Problems) -> Dataset:
        """`source` is one of `splits`."""

    def read_images(self, source: Source, labels: LabelPath, problems: Problems) -> Dataset:
        """Every image's id, name, file and size, whether it is labelled or not."""
        return self.read(source, labels, problems)

    @abstractmethod
    def read_panoptic(self, record: Record) -> Panoptic: ...

    def listed_segments(self, record: Record) -> list[dict[str, Any]] | None:
        return None


@cache
def layouts() -> dict[str, LabelLayout]:
    modules = pkgutil.iter_modules(__path__)
    found = {module.name: import_module(f"{__name__}.{module.name}").FORMAT for module in modules}
    return dict(sorted(found.items(), key=lambda item: item[1].rank))


def layout_of(labels: LabelPath) -> LabelLayout:
    if not labels.path.exists():
        raise UserError(f"{labels.path} does not exist. Check the path.")
    for layout in layouts().values():
        if layout.recognises(labels):
            return layout
    known = "; ".join(layout.description for layout in layouts().values())
    if isinstance(labels.content, list):
        raise UserError(f"{labels.path} is a list, such as results are. Give labels: {known}.")
    raise UserError(f"{labels.path} holds no labels that can be read. Give one of these: {known}.")


def format_of(record: Record) -> LabelFormat:
    layout = layouts()[record["format"]]
    assert isinstance(layout, LabelFormat)
    return layout


def split_named_in(name: str) -> str | None:
    """The split that a name such as "valid" or "instances_train2017" stands for."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_OF_WORD[word] for word in words[::-1] if word in _SPLIT_OF_WORD), None)
