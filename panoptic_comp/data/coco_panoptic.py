"""Reading and writing the COCO panoptic format: a JSON file, and one PNG of ids for each image."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.images import distinct_ids, ids_to_colors, open_image, read_id_map
from panoptic_comp.data.masks import tight_boxes
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json, replacing, write_json
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment

logger = logging.getLogger(__name__)


def find_masks(labels: Path, masks: Path | None = None) -> Path:
    """The folder of PNGs: as given, named like the JSON file, or where COCO keeps it."""
    usual = [labels.with_suffix(""), labels.absolute().parent.parent / labels.stem]
    candidates = [masks] if masks else usual
    for folder in candidates:
        if folder.is_dir():
            return folder
    raise UserError(
        f"The label PNGs of {labels} are not in {' or '.join(map(str, candidates))}. "
        "Move them there, or name their folder."
    )


def read_categories(labels: Path) -> Categories:
    with _reading(labels) as content:
        return _categories(content, labels)


def read_labels(labels: Path, images: Path, masks: Path | None = None) -> Dataset:
    """Ground truth. Images that have no annotation are left out."""
    with _reading(labels) as content:
        categories = _categories(content, labels)
        annotations = _annotations(content, labels, masks, categories)
        records = [
            _with_image(annotations.pop(str(image["id"])), image, images)
            for image in content["images"]
            if str(image["id"]) in annotations
        ]
    if annotations:
        raise UserError(
            f'{labels} annotates image {next(iter(annotations))}, which is not among its "images". '
            "Add the image, or remove the annotation."
        )
    if not records:
        raise UserError(f"{labels} has no annotated image. Export it again with its annotations.")
    if unannotated := len(content["images"]) - len(records):
        logger.warning("Left out %d image(s) of %s that have no annotation.", unannotated, labels)
    for record in records:
        _check_stuff_is_whole(record, categories, labels)
    return Dataset(categories, records)


def read_predictions(path: Path, truth: Categories, masks: Path | None = None) -> Dataset:
    """Results, which may leave out their images, and their classes if they use those of `truth`."""
    with _reading(path) as content:
        entries = content.get("categories", [])
        is_thing = {name: truth.is_thing(index) for index, name in enumerate(truth.names)}
        categories = truth
        if entries:
            categories = Categories.from_coco(
                {**entry, "isthing": is_thing.get(entry["name"], False)} for entry in entries
            )
        names = {
            str(image["id"]): _posix(image["file_name"]) for image in content.get("images", [])
        }
        annotations = _annotations(content, path, masks, categories)
    return Dataset(
        categories, [{**record, "name": names.get(key)} for key, record in annotations.items()]
    )


def read_panoptic(record: Record) -> Panoptic:
    path = record["pan_seg_file_name"]
    ids = read_id_map(path)
    segments = tuple(
        Segment(entry["id"], entry["category_id"], entry["iscrowd"], entry.get("score"))
        for entry in record["segments_info"]
    )
    drawn, listed = set(distinct_ids(ids)) - {VOID}, {segment.id for segment in segments}
    if listed - drawn:
        raise UserError(
            f"{path} has no pixel of segment {min(listed - drawn)}, which the JSON file lists. "
            "Remove the segment from segments_info, or export the PNG again."
        )
    if drawn - listed:
        raise UserError(
            f"{path} has pixels of id {min(drawn - listed)}, which the JSON file does not list. "
            "Add the segment to segments_info, or paint them black. "
            "Resizing a label PNG with smoothing also makes such ids."
        )
    return Panoptic(ids, segments)


class PanopticWriter:
    """Writes `labels` and, in the folder named like it, the PNGs."""

    def __init__(self, labels: Path, categories: Categories) -> None:
        self.labels = labels
        self.categories = categories
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, name: str, png_name: str, panoptic: Panoptic) -> None:
        """Add the photograph `name`, which is also its id."""
        with replacing(self.labels.with_suffix("") / png_name) as scratch:
            Image.fromarray(ids_to_colors(panoptic.ids)).save(scratch, "PNG")
        height, width = panoptic.ids.shape
        self.images.append({"id": name, "file_name": name, "height": height, "width": width})
        self.annotations.append(
            {"image_id": name, "file_name": png_name, "segments_info": self._describe(panoptic)}
        )

    def finish(self) -> None:
        content = {"images": self.images, "annotations": self.annotations}
        write_json(self.labels, {**content, "categories": self.categories.to_coco()})

    def _describe(self, panoptic: Panoptic) -> list[dict[str, Any]]:
        positions = panoptic.positions(panoptic.ids)
        areas = np.bincount(positions.ravel())[1:].tolist()
        boxes = tight_boxes(positions, len(panoptic.segments)).tolist()
        return [
            {
                "id": segment.id,
                "category_id": self.categories.ids[segment.category],
                "iscrowd": int(segment.is_crowd),
                "area": area,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                **({} if segment.score is None else {"score": segment.score}),
            }
            for segment, area, (x0, y0, x1, y1) in zip(panoptic.segments, areas, boxes, strict=True)
        ]


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """The file's content. A missing or mistyped field becomes a message about the file."""
    content = read_json(path)
    try:
        yield content
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f'{path} is not a COCO panoptic file: {cause}. It needs "images", "categories" with '
            '"isthing", and "annotations" with "segments_info".'
        ) from error


def _categories(content: Mapping[str, Any], path: Path) -> Categories:
    categories = Categories.from_coco(content["categories"])
    if len(categories.index_of_id) < len(categories):
        id_ = Counter(categories.ids).most_common(1)[0][0]
        raise UserError(f"{path} has two categories with id {id_}. Give each its own id.")
    return categories


def _annotations(
    content: Mapping[str, Any], path: Path, masks: Path | None, categories: Categories
) -> dict[str, Record]:
    """By image id, as text: some tools write 7 in one place and "7" in another."""
    folder = find_masks(path, masks)
    records: dict[str, Record] = {}
    for annotation in content["annotations"]:
        key = str(annotation["image_id"])
        where = f"{path}, image {key}"
        segments = [_segment(entry, categories, where) for entry in annotation["segments_info"]]
        ids = {segment["id"] for segment in segments}
        if key in records:
            raise UserError(f"{where}: the image has two annotations. Keep one.")
        if VOID in ids or len(ids) < len(segments):
            raise UserError(f"{where}: segment ids must differ, and 0 is void. Renumber them.")
        records[key] = {
            "image_id": annotation["image_id"],
            "pan_seg_file_name": str(folder / _posix(annotation["file_name"])),
            "segments_info": segments,
        }
    return records


def _segment(entry: Mapping[str, Any], categories: Categories, where: str) -> dict[str, Any]:
    """Areas and boxes are left behind: they go stale, so they are measured on the pixels."""
    index = categories.index_of_id.get(int(entry["category_id"]))
    if index is None:
        raise UserError(
            f"{where}: segment {entry['id']} has category_id {entry['category_id']}, which is not "
            "among the categories. Correct it, or add the category."
        )
    return {
        "id": int(entry["id"]),
        "category_id": index,
        "isthing": categories.is_thing(index),
        "iscrowd": bool(int(entry.get("iscrowd") or 0)),
        **({} if entry.get("score") is None else {"score": float(entry["score"])}),
    }


def _with_image(record: Record, image: Mapping[str, Any], folder: Path) -> Record:
    width, height = image.get("width"), image.get("height")
    if not (width and height):
        with open_image(record["pan_seg_file_name"]) as png:
            width, height = png.size
    name = _posix(image["file_name"])
    size = {"height": int(height), "width": int(width)}
    return {**record, **size, "name": name, "file_name": str(folder / name)}


def _check_stuff_is_whole(record: Record, categories: Categories, path: Path) -> None:
    seen = set()
    for segment in record["segments_info"]:
        if segment["isthing"] or segment["iscrowd"]:
            continue
        if segment["category_id"] in seen:
            raise UserError(
                f"{path}: {record['name']} has two segments of "
                f'"{categories.names[segment["category_id"]]}", which is marked as stuff. Name the '
                'classes of countable objects by giving them "isthing": 1, or merge the segments.'
            )
        seen.add(segment["category_id"])


def _posix(name: str) -> str:
    return name.replace("\\", "/")
