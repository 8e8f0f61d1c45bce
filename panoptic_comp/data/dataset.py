"""A labelled dataset in memory, whatever its format on disk."""

from dataclasses import dataclass
from typing import Any

from panoptic_comp.structures import Categories

# One of Detectron2's dataset dicts: `image_id`, `file_name`, `height` and `width`, with `name`, the
# photograph's path as the labels give it. The labels are `pan_seg_file_name` with `segments_info`
# (COCO panoptic), that PNG alone (Cityscapes), or `shapes` (COCO instances). Their `category_id`s
# index the file's own classes; `class_map`, if there is one, turns them into a model's. `uncut`
# is the same image's record in an instances file.
Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    categories: Categories
    records: list[Record]


def listed_segments(record: Record) -> list[dict[str, Any]] | None:
    """Each segment's `category_id`, `isthing` and `iscrowd`; None if only the pixels tell."""
    return record.get("segments_info", record.get("shapes"))
