"""The COCO panoptic format: a JSON file, and one PNG of ids for each image."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from panoptic_comp.data.coco_json import (
    HOW_TO_NAME_KINDS,
    Entry,
    ThingStuffNames,
    class_index,
    distinct_categories,
    expecting_coco,
    image_key,
    image_name,
    image_records,
    is_crowd,
    listed_images,
    measure_if_unlisted,
)
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import LabelFormat, LabelPath
from panoptic_comp.data.images import distinct_ids, open_image, read_id_map
from panoptic_comp.data.photos import FileFinder, posix
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment
from panoptic_comp.structures.categories import class_key

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source


class CocoPanoptic(LabelFormat):
    description = "a COCO panoptic file"
    rank = 10

    def recognises(self, labels: LabelPath) -> bool:
        return _is_panoptic(labels.content)

    def read(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        path, content = labels.path, labels.content
        with expecting_coco(path):
            categories, masks = (
                _categories(content, path, source.kinds),
                _find_masks(path, source.masks),
            )
            annotations = _annotations(content, path, masks, categories, problems)
            keys = dict.fromkeys(image_key(entry["image_id"]) for entry in content["annotations"])
            images = listed_images(content, keys, path, problems)
            problems.note(
                "An image with no annotation is left out.",
                [image_name(image) for key, image in images.items() if key not in keys],
            )
            images = {key: image for key, image in images.items() if key in annotations}
            folder, started = image_records(images, path, source.images, problems, masks)
        records = []
        for key, image in started.items():
            with problems.caught():
                record = {**annotations.pop(key), **image}
                _check_stuff_is_whole(record, categories, path)
                if "height" not in record:
                    with open_image(record["pan_seg_file_name"]) as png:
                        record["width"], record["height"] = png.size
                records.append(record)
        return Dataset(categories, records, folder, masks)

    def read_images(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        path, content = labels.path, labels.content
        masks = next((folder for folder in _usual_masks(path) if folder.is_dir()), None)
        with expecting_coco(path):
            images = listed_images(content, (), path, problems)
            folder, records = image_records(images, path, source.images, problems, masks)
            categories = _categories(content, path, source.kinds)
        for record in records.values():
            measure_if_unlisted(record, path)
        return Dataset(categories, list(records.values()), folder)

    def listed_segments(self, record: Record) -> list[dict[str, Any]]:
        return record["segments_info"]

    def read_panoptic(self, record: Record) -> Panoptic:
        path = record["pan_seg_file_name"]
        ids = read_id_map(path)
        segments = tuple(
            Segment(entry["id"], entry["category_id"], entry["iscrowd"], entry.get("score"))
            for entry in record["segments_info"]
        )
        drawn, listed = set(distinct_ids(ids)) - {VOID}, {segment.id for segment in segments}
        if listed - drawn:
            raise UserError(
                f"{path} has no pixel of segment {_some(listed - drawn)}, which the JSON file "
                "lists. Remove the segment from segments_info, or export the PNG again."
            )
        if drawn - listed:
            raise UserError(
                f"{path} has pixels of id {_some(drawn - listed)}, which the JSON file does not "
                "list. Add the segment to segments_info, or paint them black. "
                "Resizing a label PNG with smoothing also makes such ids."
            )
        return Panoptic(ids, segments)


FORMAT = CocoPanoptic()


def own_categories(predictions: LabelPath) -> Categories | None:
    """The classes of a panoptic result file, if it lists them and says which are things."""
    path, content = predictions.path, predictions.content
    if not _is_panoptic(content):
        entries = content.get("annotations") if isinstance(content, dict) else content
        if entries and isinstance(entries, list):
            raise UserError(
                f"{path} is a list of detections, and no panoptic result. Merge them first: "
                f"panoptic-comp fuse {path} --dataset LABELS --out DIR"
            )
        raise UserError(f"{path} has no panoptic predictions. Give a file that predict wrote.")
    with expecting_coco(path, "panoptic"):
        entries = content.get("categories") or []
        if any(entry.get("isthing") for entry in entries):
            return distinct_categories([{"isthing": 0, **entry} for entry in entries], path)
    return None


def read_predictions(predictions: LabelPath, truth: Categories, masks: Path | None) -> Dataset:
    """Results, which may leave out their images, and their classes if they use those of `truth`."""
    path, content, categories = predictions.path, predictions.content, own_categories(predictions)
    with expecting_coco(path, "panoptic"):
        if categories is None and content.get("categories"):
            things = set(map(class_key, truth.thing_names))
            entries = [
                {**e, "isthing": class_key(e["name"]) in things} for e in content["categories"]
            ]
            categories = distinct_categories(entries, path)
        categories = categories or truth
        images = [image for image in content.get("images") or [] if image.get("file_name")]
        names = {image_key(image["id"]): image_name(image) for image in images}
        annotations = _annotations(content, path, _find_masks(path, masks), categories, Problems())
    records = [{**record, "name": names.get(key)} for key, record in annotations.items()]
    return Dataset(categories, records)


def _is_panoptic(content: Any) -> bool:
    annotations = content.get("annotations") if isinstance(content, dict) else None
    return isinstance(annotations, list) and any(
        isinstance(entry, dict) and "segments_info" in entry for entry in annotations[:10]
    )


def _usual_masks(labels: Path) -> list[Path]:
    return [labels.with_suffix(""), labels.absolute().parent.parent / labels.stem]


def _find_masks(labels: Path, masks: Path | None = None) -> Path:
    """The folder of PNGs: as given, named like the JSON file, or where COCO keeps it."""
    candidates = [masks] if masks else _usual_masks(labels)
    for folder in candidates:
        if folder.is_dir():
            return folder
    raise UserError(
        f"The label PNGs of {labels} are not in {' or '.join(map(str, candidates))}. "
        "Move them there, or name their folder."
    )


def _categories(content: Entry, path: Path, kinds: ThingStuffNames) -> Categories:
    entries = kinds.apply(content["categories"], path)
    if unmarked := [entry["name"] for entry in entries if entry["isthing"] is None]:
        raise UserError(f'{path}: class "{unmarked[0]}" has no "isthing". {HOW_TO_NAME_KINDS}')
    return distinct_categories(entries, path)


def _annotations(
    content: Entry, path: Path, folder: Path, categories: Categories, problems: Problems
) -> dict[str, Record]:
    """By image key. Each entry's segments are taken out of it, to use their memory again."""
    finder = FileFinder()
    records: dict[str, Record] = {}
    for annotation in content["annotations"]:
        key = image_key(annotation["image_id"])
        where = f"{path}, image {key}"
        with problems.caught(), expecting_coco(where):
            segments = [
                _segment(entry, categories, where) for entry in annotation.pop("segments_info")
            ]
            ids = {segment["id"] for segment in segments}
            if key in records:
                raise UserError(f"{where}: the image has two annotations. Keep one.")
            if VOID in ids or len(ids) < len(segments):
                raise UserError(f"{where}: segment ids must differ, and 0 is void. Renumber them.")
            records[key] = {
                "image_id": annotation["image_id"],
                "pan_seg_file_name": finder.path(folder, posix(annotation["file_name"])),
                "format": FORMAT.name,
                "segments_info": segments,
            }
    return records


def _segment(entry: Entry, categories: Categories, where: str) -> dict[str, Any]:
    """Areas and boxes are left behind: they go stale, so they are measured on the pixels."""
    index = class_index(entry, categories, where, implicit=True)
    segment: dict[str, Any] = {
        "id": int(entry["id"]),
        "category_id": index,
        "isthing": categories.is_thing(index),
        "iscrowd": is_crowd(entry),
    }
    if entry.get("score") is not None:
        segment["score"] = float(entry["score"])
    for key in ("amodal_mask", "hidden_by"):
        if key in entry:
            segment[key] = entry[key]
    return segment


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
