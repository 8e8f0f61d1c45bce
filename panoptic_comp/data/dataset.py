"""A labelled dataset in memory, whatever its format on disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from panoptic_comp.data.formats import format_of
from panoptic_comp.structures import Categories

# One of Detectron2's dataset dicts: `image_id`, `file_name`, `height` and `width`, with `name`, the
# photograph's path as the labels give it. `format` names the reader that wrote the other keys and
# can turn them into pixels. Their classes index the file's own; `class_map`, if there is one, turns
# those into a model's. `uncut` is the same image's record in an instances file.
Record = dict[str, Any]

# The keys that can hold kilobytes of labels.
BULKY_KEYS = ("segments_info", "shapes", "uncut", "class_map", "annotations")


@dataclass(frozen=True)
class Dataset:
    categories: Categories
    records: list[Record]
    images: Path | None = None  # the photographs' folder, if it was given or found
    masks: Path | None = None  # the folder of a panoptic file's PNGs


def listed_segments(record: Record) -> list[dict[str, Any]] | None:
    """Each segment's `category_id`, `isthing` and `iscrowd`; None if only the pixels tell."""
    return format_of(record).listed_segments(record)


def is_empty(record: Record) -> bool:
    """Whether the image was labelled as having nothing in it."""
    return listed_segments(record) == []
