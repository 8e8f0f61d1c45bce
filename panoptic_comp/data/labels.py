"""The one way to read labels, for training and evaluation alike."""

from pathlib import Path

from panoptic_comp.data import cityscapes, coco_panoptic
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories, Panoptic


def read_dataset(labels: Path, images: Path = Path(), masks: Path | None = None) -> Dataset:
    """`labels` is a COCO panoptic JSON file or a Cityscapes split. No pixels are read."""
    if labels.is_dir():
        return cityscapes.read_labels(labels, images)
    return coco_panoptic.read_labels(labels, images, masks)


def read_categories(labels: Path) -> Categories:
    return cityscapes.CATEGORIES if labels.is_dir() else coco_panoptic.read_categories(labels)


def read_panoptic(record: Record) -> Panoptic:
    reader = coco_panoptic if "segments_info" in record else cityscapes
    panoptic: Panoptic = reader.read_panoptic(record)
    height, width = panoptic.ids.shape
    if "height" in record and (height, width) != (record["height"], record["width"]):
        raise UserError(
            f"{record['pan_seg_file_name']} is {width}x{height}, but its image is listed as "
            f"{record['width']}x{record['height']}. Export the labels at the image's size."
        )
    return panoptic.relabelled(record["class_map"]) if "class_map" in record else panoptic


def with_classes(dataset: Dataset, categories: Categories, source: str, target: str) -> Dataset:
    """The dataset, read with the class indices of `categories`. Classes are matched by name.

    `source` and `target` say, in an error, where each set of classes comes from.
    """
    class_map = dataset.categories.indices_in(categories)
    if class_map == list(range(len(class_map))):
        return Dataset(categories, dataset.records)
    unknown = [index for index, found in enumerate(class_map) if found is None]
    used = {
        segment["category_id"]
        for record in dataset.records
        for segment in record.get("segments_info", [{"category_id": index} for index in unknown])
    }
    if names := [dataset.categories.names[index] for index in unknown if index in used]:
        raise UserError(
            f"{source} uses {len(names)} class(es) that {target} lacks: {', '.join(names[:8])}. "
            "Classes are matched by name, and by being things or stuff: make both agree."
        )
    return Dataset(categories, [{**record, "class_map": class_map} for record in dataset.records])
