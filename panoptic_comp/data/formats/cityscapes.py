"""Cityscapes, straight from the `instanceIds` PNGs of a `gtFine` folder."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import WHOLE, LabelFormat, LabelPath, split_named_in
from panoptic_comp.data.images import distinct_ids, open_image, read_id_map
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source

_SUFFIX = "_gtFine_instanceIds.png"
# An instance's pixels hold 1000 * label + number. Stuff and crowds hold the bare label.
_INSTANCES_PER_LABEL = 1000


class Cityscapes(LabelFormat):
    description = "a Cityscapes folder such as gtFine/val"
    rank = 30

    def recognises(self, labels: LabelPath) -> bool:
        return _is_split(labels.path) or bool(_split_folders(labels.path))

    def splits(self, source: "Source") -> dict[str, "Source"]:
        if _is_split(source.labels):
            return {WHOLE: source}
        return {
            split_named_in(folder.name) or folder.name: replace(
                source,
                labels=folder,
                images=source.images and source.images / folder.name,
                split="",
            )
            for folder in _split_folders(source.labels)
        }

    def read(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        if source.kinds:
            raise UserError("Cityscapes has its own things and stuff. Do not name them.")
        split = labels.path.absolute()
        images = source.images or split.parent.parent / "leftImg8bit" / split.name
        records = []
        for path in sorted(labels.path.glob(f"*/*{_SUFFIX}")):
            image_id = path.name.removesuffix(_SUFFIX)
            name = f"{path.parent.name}/{image_id}_leftImg8bit.png"
            with problems.caught(), open_image(path) as png:
                records.append(
                    {
                        "image_id": image_id,
                        "name": name,
                        "file_name": str(images / name),
                        "height": png.height,
                        "width": png.width,
                        "format": self.name,
                        "pan_seg_file_name": str(path),
                    }
                )
        return Dataset(_categories(), records, images if images.is_dir() else None)

    def read_panoptic(self, record: Record) -> Panoptic:
        ids, categories = read_id_map(record["pan_seg_file_name"]), _categories()
        segments = []
        for id_ in distinct_ids(ids):
            is_instance = id_ >= _INSTANCES_PER_LABEL
            index = categories.index_of_id.get(id_ // _INSTANCES_PER_LABEL if is_instance else id_)
            if index is not None:
                segments.append(Segment(id_, index, categories.is_thing(index) and not is_instance))
        ids[~np.isin(ids, [segment.id for segment in segments])] = VOID
        return Panoptic(ids, tuple(segments))


@cache
def _categories() -> Categories:
    """The 19 labels that the benchmark scores. All others are void."""
    # Detectron2 takes seconds to import, and no other format needs it.
    from detectron2.data.datasets.builtin_meta import CITYSCAPES_CATEGORIES

    return Categories.from_coco(CITYSCAPES_CATEGORIES)


def _is_split(folder: Path) -> bool:
    return any(folder.glob(f"*/*{_SUFFIX}"))


def _split_folders(root: Path) -> list[Path]:
    """`root` is the dataset's folder, or its `gtFine`."""
    parent = root / "gtFine" if (root / "gtFine").is_dir() else root
    return [folder for folder in sorted(parent.glob("*/")) if _is_split(folder)]


FORMAT = Cityscapes()
