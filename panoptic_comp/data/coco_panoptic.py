"""Reading the COCO panoptic format: a JSON file, and one PNG of ids for each image."""

from pathlib import Path
from typing import Any

from panoptic_comp.data.coco_json import (
    HOW_TO_NAME_KINDS,
    Entry,
    ThingStuffNames,
    annotated_images,
    class_index,
    distinct_categories,
    expecting_coco,
    image_key,
    is_crowd,
    posix,
)
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.images import distinct_ids, open_image, read_id_map
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment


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


def read_categories(content: Entry, path: Path, kinds: ThingStuffNames) -> Categories:
    entries = kinds.apply(content["categories"], path)
    if unmarked := [entry["name"] for entry in entries if entry["isthing"] is None]:
        raise UserError(f'{path}: class "{unmarked[0]}" has no "isthing". {HOW_TO_NAME_KINDS}')
    return distinct_categories(entries, path)


def read_labels(
    content: Entry,
    path: Path,
    images: Path | None,
    masks: Path | None,
    kinds: ThingStuffNames,
    problems: Problems,
) -> Dataset:
    categories = read_categories(content, path, kinds)
    annotations = _annotations(content, path, masks, categories, problems)
    keys = dict.fromkeys(image_key(entry["image_id"]) for entry in content["annotations"])
    records = []
    for key, image in annotated_images(content, keys, path, images, problems).items():
        if key not in annotations:
            continue  # its fault has been collected
        with problems.caught():
            record = {**annotations[key], **image}
            _check_stuff_is_whole(record, categories, path)
            if "height" not in record:
                with open_image(record["pan_seg_file_name"]) as png:
                    record["width"], record["height"] = png.size
            records.append(record)
    return Dataset(categories, records)


def read_predictions(path: Path, truth: Categories, masks: Path | None = None) -> Dataset:
    """Results, which may leave out their images, and their classes if they use those of `truth`."""
    content = read_json(path)
    with expecting_coco(path):
        entries = content.get("categories") or truth.to_coco()
        if not any(entry.get("isthing") for entry in entries):
            things = truth.names[: truth.num_things]
            entries = [{**entry, "isthing": entry["name"] in things} for entry in entries]
        categories = distinct_categories(entries, path)
        images = content.get("images", [])
        names = {image_key(image["id"]): posix(image.get("file_name", "")) for image in images}
        annotations = _annotations(content, path, masks, categories, Problems())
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
            f"{path} has no pixel of segment {_some(listed - drawn)}, which the JSON file lists. "
            "Remove the segment from segments_info, or export the PNG again."
        )
    if drawn - listed:
        raise UserError(
            f"{path} has pixels of id {_some(drawn - listed)}, which the JSON file does not list. "
            "Add the segment to segments_info, or paint them black. "
            "Resizing a label PNG with smoothing also makes such ids."
        )
    return Panoptic(ids, segments)


def _annotations(
    content: Entry, path: Path, masks: Path | None, categories: Categories, problems: Problems
) -> dict[str, Record]:
    """By image key."""
    folder = find_masks(path, masks)
    records: dict[str, Record] = {}
    for annotation in content["annotations"]:
        key = image_key(annotation["image_id"])
        where = f"{path}, image {key}"
        with problems.caught(), expecting_coco(where):
            segments = [_segment(entry, categories, where) for entry in annotation["segments_info"]]
            ids = {segment["id"] for segment in segments}
            if key in records:
                raise UserError(f"{where}: the image has two annotations. Keep one.")
            if VOID in ids or len(ids) < len(segments):
                raise UserError(f"{where}: segment ids must differ, and 0 is void. Renumber them.")
            records[key] = {
                "image_id": annotation["image_id"],
                "pan_seg_file_name": str(folder / posix(annotation["file_name"])),
                "segments_info": segments,
            }
    return records


def _segment(entry: Entry, categories: Categories, where: str) -> dict[str, Any]:
    """Areas and boxes are left behind: they go stale, so they are measured on the pixels."""
    index = class_index(entry, categories, where)
    return {
        "id": int(entry["id"]),
        "category_id": index,
        "isthing": categories.is_thing(index),
        "iscrowd": is_crowd(entry),
        **({} if entry.get("score") is None else {"score": float(entry["score"])}),
    }


def _check_stuff_is_whole(record: Record, categories: Categories, path: Path) -> None:
    seen = set()
    for segment in record["segments_info"]:
        if segment["isthing"] or segment["iscrowd"]:
            continue
        if segment["category_id"] in seen:
            name = categories.names[segment["category_id"]]
            raise UserError(
                f'{path}: {record["name"]} has two segments of "{name}", which is marked as stuff. '
                + HOW_TO_NAME_KINDS
            )
        seen.add(segment["category_id"])


def _some(ids: set[int]) -> str:
    return ", ".join(map(str, sorted(ids)[:5])) + (" and more" if len(ids) > 5 else "")
