"""COCO instances files: polygons or run lengths, with amodal labels where they have them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from panoptic_comp.data.coco_json import (
    Entry,
    class_index,
    expecting_coco,
    image_key,
    image_records,
    is_crowd,
    listed_images,
    measure_if_unlisted,
)
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import LabelPath
from panoptic_comp.data.images import check_listed_size
from panoptic_comp.data.outlines import decode_patch, read_outline, to_rle
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import Shape, ShapesFormat, categories_of_shapes, check_shapes
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source

# The keys of the visible and the whole mask in COCOA, in KINS, and in KINS's second release.
_AMODAL_KEYS = {"visible_mask": "segmentation", "inmodal_seg": "segmentation", "i_segm": "a_segm"}
# COCO numbers its crowds from here.
_FIRST_COCO_CROWD = 900_000_000_000
_COCO_THINGS = 80
_HOW_TO_SAY = "Say which with --iscrowd objects or --iscrowd crowds, or PANOPTIC_COMP.DATA.ISCROWD."


class CocoInstances(ShapesFormat):
    description = "a COCO instances file"
    rank = 20

    def recognises(self, labels: LabelPath) -> bool:
        return isinstance(labels.content, dict) and bool(
            {"images", "annotations"} & {*labels.content}
        )

    def read(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        """It empties the content's annotations as it goes, so that their memory is used again."""
        path, content = labels.path, labels.content
        with expecting_coco(path):
            if not content.get("annotations"):
                raise UserError(f"{path} has no annotations. Export it again with them.")
            categories = _categories(source, labels)
            keys = {key for entry in content["annotations"] for key in entry}
            visible_key = next((key for key in _AMODAL_KEYS if key in keys), None)
            by_image = defaultdict(list)
            for entry in content.pop("annotations"):
                by_image[image_key(entry["image_id"])].append(entry)
            images = listed_images(content, by_image, path, problems)
            folder, started = image_records(images, path, source.images, problems)
            has_crowds = source.iscrowd == "crowds"
            if not source.iscrowd:
                has_crowds = _has_crowds(content, by_image, categories, path, problems)
        records = []
        for key, image in started.items():
            where, entries = f"{path}, image {image['name']}", by_image.pop(key, [])
            with problems.caught(), expecting_coco(where):
                measure_if_unlisted(image, path)
                shapes = [_shape(e, image, categories, visible_key, where) for e in entries]
                shapes = [
                    shape._replace(is_crowd=True)
                    if has_crowds and shape.is_thing and _is_marked_crowd(entry, source.iscrowd)
                    else shape
                    for shape, entry in zip(shapes, entries, strict=True)
                ]
                if visible_key:
                    shapes = _with_order(shapes, entries)
                    image["lists_order"] = "occludes" in keys
                records.append(self.record(image, shapes, categories))
        check_shapes(records, path, problems)
        return Dataset(categories, records, folder)

    def read_images(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        with expecting_coco(labels.path):
            images = listed_images(labels.content, (), labels.path, problems)
            folder, records = image_records(images, labels.path, source.images, problems)
            categories = _categories(source, labels)
        for record in records.values():
            measure_if_unlisted(record, labels.path)
        return Dataset(categories, list(records.values()), folder)


def _categories(source: "Source", labels: LabelPath) -> Categories:
    annotations = labels.content.get("annotations")
    used = {int(entry["category_id"]) for entry in annotations} if annotations else None
    entries = labels.content["categories"] if annotations else labels.content.get("categories", [])
    coco = None if annotations or source.kinds else _coco_classes(entries)
    return coco or categories_of_shapes(entries, used, source.kinds, labels.path)


def _coco_classes(entries: Sequence[Entry]) -> Categories | None:
    """COCO's 133 classes, for its lists of test images, which name only the things.

    The test server knows no background class, and wants the stuff under COCO's ids.
    """
    if len(entries) < _COCO_THINGS or not find_spec("detectron2"):
        return None
    from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

    listed, known = ({(int(e["id"]), e["name"]) for e in es} for es in (entries, COCO_CATEGORIES))
    return Categories.from_coco(COCO_CATEGORIES) if listed <= known else None


def _shape(
    entry: Entry, image: Record, categories: Categories, visible_key: str | None, where: str
) -> Shape:
    index, size = class_index(entry, categories, where), (image["height"], image["width"])
    is_thing = categories.is_thing(index)
    if visible_key is None:
        box = [float(value) for value in entry.get("bbox") or []]
        is_box = len(box) == 4 and box[2] > 0 and box[3] > 0
        return Shape(index, is_thing, read_outline(entry, size, where), box=box if is_box else None)
    # COCOA gives no visible mask to an object that nothing hides.
    whole = visible = read_outline(entry, size, where, _AMODAL_KEYS[visible_key])
    if entry.get(visible_key) is not None:
        visible = read_outline(entry, size, where, visible_key) or [[0.0] * 6]
    return Shape(index, is_thing, visible, amodal=whole if entry.get("amodal_known", 1) else None)


def _with_order(shapes: list[Shape], entries: Sequence[Entry]) -> list[Shape]:
    places = {entry.get("id"): place for place, entry in enumerate(entries, 1)}
    return [
        shape._replace(occludes=[places[id_] for id_ in entry["occludes"] if id_ in places])
        if "occludes" in entry
        else shape
        for shape, entry in zip(shapes, entries, strict=True)
    ]


def _is_marked_crowd(entry: Entry, setting: str) -> bool:
    # CVAT, which writes `attributes`, sets `iscrowd` on everything drawn with a brush.
    return is_crowd(entry) and bool(setting or "occluded" not in (entry.get("attributes") or {}))


def _has_crowds(
    content: Entry,
    by_image: Mapping[str, list[Entry]],
    categories: Categories,
    path: Path,
    problems: Problems,
) -> bool:
    """Whether `iscrowd` marks crowds. Some tools mean by it only that a mask is run lengths."""
    entries = [entry for image in by_image.values() for entry in image]
    things = set(categories.ids[: categories.num_things])
    marked = [e for e in entries if _is_marked_crowd(e, "") and int(e["category_id"]) in things]
    # The supervision library gives every class this parent.
    parents = {entry.get("supercategory") for entry in content["categories"]}
    if not marked or all(map(is_crowd, entries)) or parents == {"common-objects"}:
        return False
    if any(isinstance(e.get("id"), int) and e["id"] >= _FIRST_COCO_CROWD for e in marked):
        return True
    # Such a tool marks exactly the masks that one polygon cannot hold.
    if not all(_is_one_polygon(entry) for entry in entries if not is_crowd(entry)):
        return True
    if not all(_needs_run_lengths(entry, path) for entry in marked):
        return True
    doubt = (
        'marks with "iscrowd" exactly the masks that have a hole or several pieces, as some '
        "exporters do for single objects."
    )
    # A real crowd is what is left of a class once some of its objects have been outlined.
    outlined = {(image_key(e["image_id"]), e["category_id"]) for e in entries if not is_crowd(e)}
    if any((image_key(e["image_id"]), e["category_id"]) not in outlined for e in marked):
        raise UserError(f"{path} {doubt} They could be objects or crowds. {_HOW_TO_SAY}")
    problems.note(f"The file {doubt} They are read as crowds. {_HOW_TO_SAY}", [str(path)])
    return True


def _is_one_polygon(entry: Entry) -> bool:
    outline = entry.get("segmentation") or []
    return isinstance(outline, list) and (len(outline) < 2 or np.ndim(outline[0]) == 0)


def _needs_run_lengths(entry: Entry, path: Path) -> bool:
    import cv2

    if not isinstance(rle := entry.get("segmentation"), dict):
        return False
    size = int(rle["size"][0]), int(rle["size"][1])
    try:
        check_listed_size(size, "", path)
        outline = read_outline(entry, size, str(path))
    except UserError:
        return False  # The fault is reported with its image's name when that is read.
    mask = np.pad(decode_patch(to_rle(outline or [], size)).mask, 1).astype(np.uint8)
    pieces, gaps = (cv2.connectedComponents(m, connectivity=4)[0] - 1 for m in (mask, 1 - mask))
    return pieces > 1 or gaps > 1


FORMAT = CocoInstances()
