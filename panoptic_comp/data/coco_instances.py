"""Reading COCO instances files, whose masks may overlap, as panoptic labels.

Things lie in front of crowds, and crowds in front of stuff. Within each, the smaller mask is in
front.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.coco_json import (
    Entry,
    ThingStuffNames,
    annotated_images,
    class_index,
    distinct_categories,
    expecting_coco,
    image_key,
    is_crowd,
)
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.images import distinct_ids, read_photo
from panoptic_comp.data.outlines import read_outline, to_rle
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment

BACKGROUND = "background"
# From back to front.
_STUFF, _BOX_ONLY, _CROWD, _THING = range(4)


def read_categories(content: Entry, path: Path, kinds: ThingStuffNames) -> Categories:
    """Classes are things unless named as stuff. With no stuff, a background class is added."""
    entries = list(content["categories"])
    if not any(entry.get("isthing") for entry in entries):
        entries = [{**entry, "isthing": not _is_background(entry["name"])} for entry in entries]
    entries = [{"isthing": True, **entry} for entry in entries]
    free_id = max((int(entry["id"]) for entry in entries), default=0) + 1
    background = {"id": free_id, "name": BACKGROUND, "isthing": False, "color": [128] * 3}
    if BACKGROUND in kinds.stuff and not any(entry["name"] == BACKGROUND for entry in entries):
        entries.append(background)
    entries = kinds.apply(entries, path)
    if all(entry["isthing"] for entry in entries):
        entries.append(background)
    return distinct_categories(entries, path)


def read_labels(
    content: Entry, path: Path, images: Path | None, kinds: ThingStuffNames, problems: Problems
) -> Dataset:
    categories = read_categories(content, path, kinds)
    annotations = content["annotations"]
    if annotations and not any(entry.get("segmentation") for entry in annotations):
        raise UserError(f"{path} has boxes and no masks. Export polygons or masks as well.")
    # A file of nothing but crowds means by `iscrowd` only that its masks are run-length encoded.
    has_crowds = not all(map(is_crowd, annotations))
    by_image = defaultdict(list)
    for entry in annotations:
        by_image[image_key(entry["image_id"])].append(entry)

    background = background_of(categories)
    records = []
    for key, record in annotated_images(content, by_image, path, images, problems).items():
        where = f"{path}, image {record['name']}"
        with problems.caught(), expecting_coco(where):
            if "height" not in record:
                record["height"], record["width"] = read_photo(record["file_name"]).shape[:2]
            shapes = [
                _shape(entry, record, categories, has_crowds, where) for entry in by_image[key]
            ]
            records.append({**record, "shapes": shapes, "background": background})
    problems.note(
        "An annotation has no mask, so its box is left unlabelled.",
        [r["name"] for r in records if any(s["segmentation"] is None for s in r["shapes"])],
    )
    return Dataset(categories, records)


def read_panoptic(record: Record) -> Panoptic:
    """A thing's id is its place among the image's annotations, counted from 1."""
    shapes = record["shapes"]
    segments: dict[int, Segment] = {}
    shared_ids: dict[int, int] = {}  # a class's stuff, or its crowds, make one segment
    # In pycocotools' memory order.
    ids = np.full((record["height"], record["width"]), VOID, dtype=np.int32, order="F")
    if record["background"] is not None:
        ids[:] = shared_ids[record["background"]] = id_ = len(shapes) + 1
        segments[id_] = Segment(id_, record["background"])

    layers = []
    for number, shape in enumerate(shapes, 1):
        layer, category, rle = _layer(shape), shape["category_id"], _rle(shape, record)
        id_ = VOID
        if layer != _BOX_ONLY:
            id_ = number if layer == _THING else shared_ids.setdefault(category, number)
            segments[id_] = Segment(id_, category, shape["iscrowd"])
        layers.append((layer, -int(coco_mask.area(rle)), number, id_, rle))
    for *_, id_, rle in sorted(layers):
        np.copyto(ids, id_, where=coco_mask.decode(rle).view(bool))

    ids = np.ascontiguousarray(ids)
    return Panoptic(ids, tuple(segments[id_] for id_ in distinct_ids(ids) if id_ != VOID))


def read_uncut_instances(record: Record) -> list[dict[str, Any]]:
    """The things as they were drawn, hidden parts included, as COCO annotations.

    Unless it is a crowd, an annotation's `id` is that of its segment in `read_panoptic`.
    """
    instances = []
    for number, shape in enumerate(record["shapes"], 1):
        if not shape["isthing"]:
            continue
        rle = _rle(shape, record)
        if area := int(coco_mask.area(rle)):
            instances.append(
                {
                    "id": number,
                    "category_id": shape["category_id"],
                    # As a crowd, a bare box is neither to be found nor wrong to find.
                    "iscrowd": int(_layer(shape) != _THING),
                    "area": area,
                    "bbox": shape["bbox"] or coco_mask.toBbox(rle).tolist(),
                    "segmentation": {"size": rle["size"], "counts": rle["counts"].decode()},
                }
            )
    return instances


def background_of(categories: Categories) -> int | None:
    """The stuff class that takes whatever was not drawn."""
    stuff = range(categories.num_things, len(categories))
    return max((index for index in stuff if _is_background(categories.names[index])), default=None)


def _is_background(name: object) -> bool:
    """labelme calls it `_background_`."""
    return str(name).strip("_").casefold() == BACKGROUND


def _shape(
    entry: Entry, image: Record, categories: Categories, has_crowds: bool, where: str
) -> dict[str, Any]:
    index = class_index(entry, categories, where)
    is_thing = categories.is_thing(index)
    box = [float(value) for value in entry.get("bbox") or []]
    # CVAT, which writes `attributes`, sets `iscrowd` on everything drawn with a brush.
    is_from_cvat = "occluded" in (entry.get("attributes") or {})
    return {
        "category_id": index,
        "isthing": is_thing,
        "iscrowd": is_thing and has_crowds and is_crowd(entry) and not is_from_cvat,
        "bbox": box if len(box) == 4 and box[2] > 0 and box[3] > 0 else None,
        "segmentation": read_outline(entry, (image["height"], image["width"]), where),
    }


def _layer(shape: Entry) -> int:
    if shape["segmentation"] is None:
        return _BOX_ONLY
    if not shape["isthing"]:
        return _STUFF
    return _CROWD if shape["iscrowd"] else _THING


def _rle(shape: Entry, record: Record) -> Any:
    size = record["height"], record["width"]
    if shape["segmentation"] is None:
        return coco_mask.frPyObjects(np.array([shape["bbox"] or [0.0] * 4]), *size)[0]
    return to_rle(shape["segmentation"], size)
