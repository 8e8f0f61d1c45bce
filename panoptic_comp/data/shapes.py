"""Outlines that may overlap, as panoptic labels. Every format that outlines objects ends here.

Things lie in front of crowds, and crowds in front of stuff. Within each, the smaller mask is in
front.
"""

import pickle
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.coco_json import Entry, ThingStuffNames, distinct_categories
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.formats import LabelFormat
from panoptic_comp.data.id_maps import rle_annotation
from panoptic_comp.data.images import distinct_ids
from panoptic_comp.data.outlines import Outline, decode_patch, to_rle
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment
from panoptic_comp.structures.categories import class_key

BACKGROUND = "background"


class Layer(IntEnum):
    """From back to front."""

    STUFF = 0
    BOX_ONLY = 1
    CROWD = 2
    THING = 3


class Shape(NamedTuple):
    category: int  # an index into the file's classes
    is_thing: bool
    outline: Outline | None  # None if there is only a box, which is left void
    is_crowd: bool = False
    box: Sequence[float] | None = None  # x, y, width, height
    # It cuts a hole into larger things, and gives it to the background, or to void if it is -1.
    is_hole: bool = False
    amodal: Outline | None = None  # the whole object, where that was labelled
    # The places among the image's shapes, from 1, of those that it hides; None if not labelled.
    occludes: Sequence[int] | None = None

    @property
    def layer(self) -> Layer:
        if self.outline is None:
            return Layer.BOX_ONLY
        if not (self.is_thing or self.is_hole):
            return Layer.STUFF
        return Layer.CROWD if self.is_crowd else Layer.THING


class ShapesFormat(LabelFormat):
    has_uncut_masks = True

    def record(self, image: Record, shapes: Iterable[Shape], categories: Categories) -> Record:
        """`image` has the photograph's id, name, file and size."""
        # As bytes, the shapes of COCO's training set take half of the memory.
        packed = pickle.dumps(list(map(tuple, shapes)), pickle.HIGHEST_PROTOCOL)
        background = background_of(categories)
        return {**image, "format": self.name, "shapes": packed, "background": background}

    def listed_segments(self, record: Record) -> list[dict[str, Any]]:
        return [
            {"category_id": shape.category, "isthing": shape.is_thing, "iscrowd": shape.is_crowd}
            for shape in shapes_of(record)
            if not shape.is_hole
        ]

    def read_panoptic(self, record: Record) -> Panoptic:
        """A thing's id is its place among the image's shapes, counted from 1."""
        shapes = shapes_of(record)
        segments: dict[int, Segment] = {}
        # A class's stuff, or its crowds, make one segment.
        shared_ids: dict[int, int] = {-1: VOID}
        behind = VOID
        if record["background"] is not None:
            behind = shared_ids[record["background"]] = len(shapes) + 1
            segments[behind] = Segment(behind, record["background"])

        layers = []
        for number, shape in enumerate(shapes, 1):
            id_, rle = VOID, shape_rle(shape, record)
            if shape.layer != Layer.BOX_ONLY:
                is_own = shape.layer == Layer.THING and not shape.is_hole
                id_ = number if is_own else shared_ids.setdefault(shape.category, number)
                segments[id_] = Segment(id_, shape.category, shape.is_crowd)
            layers.append((shape.layer, -int(coco_mask.area(rle)), number, id_, rle))
        ids = np.full((record["height"], record["width"]), behind, dtype=np.int32)
        for *_, id_, rle in sorted(layers):
            window, mask = decode_patch(rle)
            np.copyto(ids[window], id_, where=mask)
        return Panoptic(ids, tuple(segments[id_] for id_ in distinct_ids(ids) if id_ != VOID))


def shapes_of(record: Record) -> list[Shape]:
    return list(map(Shape._make, pickle.loads(record["shapes"])))


def shape_rle(shape: Shape, record: Record) -> Any:
    size = record["height"], record["width"]
    if shape.outline is None:
        return coco_mask.frPyObjects(np.array([shape.box or [0.0] * 4]), *size)[0]
    return to_rle(shape.outline, size)


def uncut_instances(record: Record) -> list[dict[str, Any]]:
    """The things as they were drawn, hidden parts included, as COCO annotations.

    Unless it is a crowd, an annotation's `id` is that of its segment in `read_panoptic`.
    """
    instances = [
        {
            **rle_annotation(shape_rle(shape, record), shape.category),
            **({"bbox": list(shape.box)} if shape.box else {}),
            "id": number,
            # As a crowd, a bare box is neither to be found nor wrong to find.
            "iscrowd": int(shape.layer != Layer.THING),
        }
        for number, shape in enumerate(shapes_of(record), 1)
        if shape.is_thing
    ]
    return [instance for instance in instances if instance["area"]]


def categories_of_shapes(
    entries: Sequence[Entry], used_ids: Collection[int] | None, kinds: ThingStuffNames, path: Path
) -> Categories:
    """Classes are things unless named as stuff. With no stuff, a background class is added.

    Args:
        used_ids: the ids of the classes that are drawn somewhere; None if that is not known.
    """
    if not any(entry.get("isthing") for entry in entries):
        entries = [{**entry, "isthing": not is_background(entry["name"])} for entry in entries]
    entries = [{"isthing": True, **entry} for entry in entries]
    free_id = max((int(entry["id"]) for entry in entries), default=0) + 1
    background = {"id": free_id, "name": BACKGROUND, "isthing": False, "color": [128] * 3}
    in_file = len(entries)
    if BACKGROUND in kinds.stuff and not any(entry["name"] == BACKGROUND for entry in entries):
        entries.append(background)
    model = kinds.model
    model_stuff = {class_key(name) for name in model.names[model.num_things :]} if model else set()

    def is_unaffected(entry: Entry) -> bool:
        """An unused class that nobody named must not turn into stuff, and oust the background."""
        is_used = used_ids is None or int(entry["id"]) in used_ids
        return not (
            is_used or kinds.names(entry["name"]) or class_key(entry["name"]) in model_stuff
        )

    named = kinds.apply(entries, path)
    entries = [old if is_unaffected(old) else new for old, new in zip(entries, named, strict=True)]
    # The stuff may all be in the model's training set, and none of it in this file.
    has_stuff_elsewhere = kinds and model_stuff and not any(map(is_background, model_stuff))
    if all(entry["isthing"] for entry in entries) and not (kinds.stuff or has_stuff_elsewhere):
        entries.append(background)
    categories = distinct_categories(entries, path)
    return replace(categories, implicit_ids=(free_id,) * (len(entries) - in_file))


def background_of(categories: Categories) -> int | None:
    """The stuff class that takes whatever was not drawn."""
    stuff = range(categories.num_things, len(categories))
    return max((index for index in stuff if is_background(categories.names[index])), default=None)


def is_background(name: object) -> bool:
    """labelme calls it `_background_`."""
    return str(name).strip("_").casefold() == BACKGROUND


def check_shapes(records: Sequence[Record], path: Path, problems: Problems) -> None:
    """Refuse labels that would teach nothing, and note the boxes that have no mask."""
    has_shapes = has_outlines = has_pixels = False
    with_boxes = []
    for record in records:
        shapes = shapes_of(record)
        outlined = [shape for shape in shapes if shape.outline is not None]
        if len(outlined) < len(shapes):
            with_boxes.append(record["name"])
        has_shapes, has_outlines = has_shapes or bool(shapes), has_outlines or bool(outlined)
        has_pixels = has_pixels or any(coco_mask.area(shape_rle(s, record)) for s in outlined)
        if outlined and all(_looks_normalised(shape.outline) for shape in outlined):
            has_pixels = True  # This message says more than the one for the whole file.
            problems.error(
                f"{path}: no object of {record['name']} has any pixel. Its coordinates look "
                "normalised, as fractions of the image. Multiply them by its width and height."
            )
    if has_shapes and not has_outlines:
        raise only_boxes(path)
    if has_outlines and not has_pixels:
        raise UserError(
            f"{path}: no object has any pixel inside its image. Check that the coordinates are in "
            "pixels, and that the images' sizes are right."
        )
    problems.note("An annotation has no mask, so its box is left unlabelled.", with_boxes)


def only_boxes(path: Path) -> UserError:
    return UserError(
        f"{path} has boxes and no masks, and a box does not say which pixels are the object's. "
        "Export polygons or masks as well."
    )


def _looks_normalised(outline: Outline | None) -> bool:
    # Tools let a point stray a little outside the image.
    return (
        isinstance(outline, list)
        and all(min(polygon) > -0.5 and max(polygon) < 1.5 for polygon in outline)
        and any(len(set(polygon)) > 1 for polygon in outline)
    )
