"""A labelled dataset in memory, whatever its format on disk."""

from dataclasses import dataclass
from typing import Any

from panoptic_comp.structures import Categories

# One of Detectron2's dataset dicts: `image_id`, `file_name`, `height`, `width`,
# `pan_seg_file_name` and, unless the PNG itself holds the classes, `segments_info`, whose
# `category_id`s are model indices. `name` is the photograph's path within its folder.
Record = dict[str, Any]


@dataclass(frozen=True)
class Dataset:
    categories: Categories
    records: list[Record]
