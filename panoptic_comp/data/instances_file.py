"""A COCO instances file beside panoptic labels, for the masks as they were drawn."""

from dataclasses import replace
from pathlib import Path

from panoptic_comp.data.class_matching import used_classes
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.labels import Source, has_uncut_masks
from panoptic_comp.data.pairing import pair_images
from panoptic_comp.data.shapes import background_of
from panoptic_comp.errors import UserError

_FIX = "Give the instances file of the same dataset."


def read_instances_file(path: Path, iscrowd: str = "") -> Dataset:
    file = Source(path, iscrowd=iscrowd).read()
    if not has_uncut_masks(file.records[0]):
        raise UserError(f"{path} has only visible masks. {_FIX}")
    return file


def with_uncut_masks(truth: Dataset, path: Path, file: Dataset | None = None) -> Dataset:
    """The dataset, with each image's record in the file as `uncut`. Classes are matched by name.

    Args:
        file: the `read_instances_file` of `path`, if it has been read.
    """
    file = file or read_instances_file(path)
    class_map = file.categories.indices_in(truth.categories)
    own = truth.categories.thing_names
    lacking = [name for index, name in enumerate(own) if index not in class_map]
    if lacking and any(
        class_map[index] is None
        for index in used_classes(file)
        if index != background_of(file.categories)
    ):
        raise UserError(f'{path} lacks "{lacking[0]}". {_FIX}')

    def with_uncut(record: Record, found: Record | None) -> Record:
        if found is None:
            raise UserError(f"{path} lacks image {record['image_id']}, {record['name']}. {_FIX}")
        if (found["height"], found["width"]) != (record["height"], record["width"]):
            raise UserError(
                f"{path} lists {record['name']} in another size than the labels. {_FIX}"
            )
        return {**record, "uncut": {**found, "class_map": class_map}}

    partners = pair_images(truth.records, file.records, path, "image")
    return replace(truth, records=list(map(with_uncut, truth.records, partners)))
