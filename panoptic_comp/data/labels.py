"""The one way to read labels, for training, evaluation and checking alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data import cityscapes, coco_instances, coco_panoptic
from panoptic_comp.data.coco_json import (
    HOW_TO_NAME_KINDS,
    Entry,
    ThingStuffNames,
    annotated_images,
    expecting_coco,
    image_key,
)
from panoptic_comp.data.dataset import Dataset, Record, listed_segments
from panoptic_comp.data.images import read_photo
from panoptic_comp.data.masks import visible_instances
from panoptic_comp.data.occlusion_pairs import match_masks
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.structures import Categories, Panoptic, Size


@dataclass(frozen=True)
class Source:
    """A dataset's files, and how to read them."""

    labels: Path  # a COCO panoptic or instances file, or a Cityscapes split
    images: Path | None = None
    masks: Path | None = None  # a panoptic file's PNGs, if not in one of the usual places
    instances: Path | None = None  # a COCO instances file, with the things' uncut masks
    kinds: ThingStuffNames = field(default_factory=ThingStuffNames)

    def read(self, problems: Problems | None = None) -> Dataset:
        """The records. The labels' pixels are read later, by `read_panoptic`."""
        problems = problems or Problems()
        if self.labels.is_dir():
            if self.kinds:
                raise UserError("Cityscapes has its own things and stuff. Do not name them.")
            return cityscapes.read_labels(self.labels, self.images or Path())
        content = read_json(self.labels)
        with expecting_coco(self.labels):
            if not content["annotations"]:
                raise UserError(f"{self.labels} has no annotations. Export it again with them.")
            if _is_panoptic(content):
                return coco_panoptic.read_labels(
                    content, self.labels, self.images, self.masks, self.kinds, problems
                )
            return coco_instances.read_labels(
                content, self.labels, self.images, self.kinds, problems
            )

    def read_images(self) -> Dataset:
        """Every image's id, name and size, from a file that may have no annotations."""
        if self.labels.is_dir():
            return self.read()
        content = read_json(self.labels)
        with expecting_coco(self.labels):
            keys = {image_key(image["id"]) for image in content["images"]}
            records = list(annotated_images(content, keys, self.labels, None, Problems()).values())
            reader = coco_panoptic if _is_panoptic(content) else coco_instances
            categories = reader.read_categories(content, self.labels, self.kinds)
        for record in records:
            if "height" not in record:
                raise UserError(
                    f'{self.labels} gives no "width" and "height" for {record["name"]}.'
                )
        return Dataset(categories, records)

    def describe(self) -> tuple[Categories, Path | None]:
        """The classes and, for a panoptic file, the folder of its PNGs. Quicker than `read`."""
        if self.labels.is_dir():
            return cityscapes.CATEGORIES, None
        content = read_json(self.labels)
        with expecting_coco(self.labels):
            if not _is_panoptic(content):
                return coco_instances.read_categories(content, self.labels, self.kinds), None
            categories = coco_panoptic.read_categories(content, self.labels, self.kinds)
        return categories, coco_panoptic.find_masks(self.labels, self.masks)


def read_panoptic(record: Record) -> Panoptic:
    if "shapes" in record:
        panoptic = coco_instances.read_panoptic(record)
    elif "segments_info" in record:
        panoptic = coco_panoptic.read_panoptic(record)
    else:
        panoptic = cityscapes.read_panoptic(record)
    if "height" in record and "pan_seg_file_name" in record:
        check_size(record["pan_seg_file_name"], panoptic.ids.shape[:2], record)
    return panoptic.relabelled(record["class_map"]) if "class_map" in record else panoptic


def read_instances(record: Record, num_things: int) -> list[dict[str, Any]]:
    """The things as COCO annotations: uncut if the labels hold them so, else as they are seen."""
    if not has_uncut_masks(record):
        return visible_instances(read_panoptic(record), num_things)
    record = record.get("uncut", record)
    class_map = record.get("class_map", range(num_things))
    return [
        {**instance, "category_id": class_map[instance["category_id"]]}
        for instance in coco_instances.read_uncut_instances(record)
    ]


def has_uncut_masks(record: Record) -> bool:
    return "shapes" in record or "uncut" in record


def read_uncut_masks(record: Record, truth: Panoptic, num_things: int) -> dict[int, np.ndarray]:
    """(H, W) masks with their hidden parts, by their thing's place in `truth.segments`, from 1."""
    things = [entry for entry in read_instances(record, num_things) if not entry["iscrowd"]]
    masks = [coco_mask.decode(entry["segmentation"]).view(bool) for entry in things]
    positions = truth.positions(truth.ids)
    classes = [entry["category_id"] for entry in things]
    places = match_masks(truth, num_things, classes, [positions[mask] for mask in masks])
    return {place: mask for place, mask in zip(places.tolist(), masks, strict=True) if place}


def read_labelled_photo(record: Record) -> np.ndarray:
    """(H, W, 3) RGB, turned the way that its labels are."""
    photo = read_photo(record["file_name"], (record["height"], record["width"]))
    check_size(record["file_name"], photo.shape[:2], record)
    return photo


def check_size(path: str, size: Size, record: Record) -> None:
    if size != (record["height"], record["width"]):
        raise UserError(
            f"{path} is {size[1]}x{size[0]}, but the labels list {record['name']} as "
            f"{record['width']}x{record['height']}. A photograph, its labels and its listed size "
            "must agree: export them again."
        )


def with_classes(dataset: Dataset, categories: Categories, source: str, target: str) -> Dataset:
    """The dataset, read with the class indices of `categories`. Classes are matched by name.

    `source` and `target` say, in an error, where each set of classes comes from.
    """
    class_map = dataset.categories.indices_in(categories)
    if class_map == list(range(len(class_map))):
        return Dataset(categories, dataset.records)
    used = {index for r in dataset.records for index in _classes_used(r, dataset.categories)}
    if names := [dataset.categories.names[i] for i in sorted(used) if class_map[i] is None]:
        fix = "Classes are matched by name: rename them, or use the files that belong together."
        if set(names) & set(categories.names) or coco_instances.BACKGROUND in names:
            fix = f"The two differ on what is stuff. {HOW_TO_NAME_KINDS}"
        raise UserError(f"{source} uses classes that {target} lacks: {', '.join(names[:8])}. {fix}")
    return Dataset(categories, [{**record, "class_map": class_map} for record in dataset.records])


def _classes_used(record: Record, categories: Categories) -> Iterable[int]:
    segments = listed_segments(record)
    if segments is None:
        return range(len(categories))
    classes = [record.get("background"), *(segment["category_id"] for segment in segments)]
    return [index for index in classes if index is not None]


def _is_panoptic(content: Entry) -> bool:
    return any("segments_info" in annotation for annotation in content.get("annotations", [])[:10])
