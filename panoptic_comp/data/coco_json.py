"""What COCO's panoptic and instances files have in common: classes, images and their ids."""

import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panoptic_comp.data.images import check_listed_size, upright_size
from panoptic_comp.data.photos import locate_photos, posix
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories
from panoptic_comp.structures.categories import class_key

Entry = Mapping[str, Any]

HOW_TO_NAME_KINDS = (
    "Name the thing classes with --things or PANOPTIC_COMP.DATA.THINGS, or the stuff classes "
    "with --stuff or PANOPTIC_COMP.DATA.STUFF."
)
# Cityscapes' own converter leaves out the city's folder, and puts "gtFine" into the name.
_CITYSCAPES_NAME = re.compile(r"^(([^/_]+)_\d{6}_\d{6})_gtFine(_leftImg8bit\.png)$")


@dataclass(frozen=True)
class ThingStuffNames:
    """The classes that the user names as things or as stuff, overruling the file.

    When only one kind is named, all other classes are of the other kind.
    """

    things: Sequence[str] = ()
    stuff: Sequence[str] = ()
    # The classes of the model that the labels are for. A validation file may lack some of them.
    model: Categories | None = field(default=None, compare=False)

    def __bool__(self) -> bool:
        return bool(self.things or self.stuff)

    def apply(self, entries: Sequence[Entry], path: Path) -> list[Entry]:
        """The categories, with `isthing` as named."""
        names = [class_key(entry["name"]) for entry in entries]
        known = {*names, *map(class_key, self.model.names if self.model else ())}
        for name in (*self.things, *self.stuff):
            if class_key(name) not in known:
                raise UserError(
                    f'{path} has no class "{name}" to be a thing or stuff. Its classes are: '
                    f"{', '.join(names[:30])}."
                )
            if name in self.things and name in self.stuff:
                raise UserError(f'"{name}" is named both as a thing and as stuff. Choose one.')
        return [{**entry, "isthing": self._is_thing(entry)} for entry in entries]

    def names(self, name: str) -> bool:
        return class_key(name) in map(class_key, (*self.things, *self.stuff))

    def _is_thing(self, entry: Entry) -> Any:
        if self.names(entry["name"]):
            return class_key(entry["name"]) in map(class_key, self.things)
        return entry.get("isthing") if bool(self.things) == bool(self.stuff) else not self.things


def compact_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """A JSON object as it is parsed. As Python floats, COCO's polygons would take 1.5 GB more."""
    if "segmentation" not in entry:
        return entry
    try:
        if isinstance(outline := entry["segmentation"], list):
            entry["segmentation"] = [array("d", polygon) for polygon in outline]
        if "bbox" in entry:
            entry["bbox"] = array("d", entry["bbox"])
    except (TypeError, OverflowError):
        pass  # The reader copes with other nestings, or says what is wrong with them.
    return entry


@contextmanager
def expecting(where: object, form: str, fix: str) -> Iterator[None]:
    """A missing or mistyped field becomes a message about the file."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{where} is not in {form} format: {cause}. {fix}") from error


def expecting_coco(
    where: object, form: str = "panoptic or instances"
) -> AbstractContextManager[None]:
    return expecting(where, f"COCO's {form}", "Export it again as COCO JSON.")


def distinct_categories(entries: Sequence[Entry], path: Path) -> Categories:
    if unnamed := [entry["id"] for entry in entries if entry["name"] is None]:
        raise UserError(f"{path}: category {unnamed[0]} has no name. Give it one.")
    categories = Categories.from_coco(entries)
    if len(categories.index_of_id) < len(categories):
        id_ = Counter(categories.ids).most_common(1)[0][0]
        raise UserError(f"{path} has two categories with id {id_}. Give each its own id.")
    return categories


def class_index(entry: Entry, categories: Categories, where: str, implicit: bool = False) -> int:
    """Only with `implicit` may the entry be of a class that was added to the file's own."""
    id_ = int(entry["category_id"])
    index = categories.index_of_id.get(id_)
    if index is None or (id_ in categories.implicit_ids and not implicit):
        raise UserError(
            f"{where}: category_id {entry['category_id']} is not among the categories. "
            "Correct it, or add the category."
        )
    return index


def is_crowd(entry: Entry) -> bool:
    return bool(int(entry.get("iscrowd") or 0))


def image_key(image_id: Any) -> str:
    """Some tools write 7 in one place, and "7" or 7.0 in another."""
    return str(int(image_id) if isinstance(image_id, float) and image_id % 1 == 0 else image_id)


def image_name(image: Entry) -> str:
    name = posix(image["file_name"])
    return _CITYSCAPES_NAME.sub(r"\2/\1\3", name)


def listed_images(
    content: Entry, annotated: Collection[str], path: Path, problems: Problems
) -> dict[str, Entry]:
    """By image key. `annotated` are the keys that the annotations use."""
    images: dict[str, Entry] = {}
    for image in content["images"]:
        with problems.caught():
            if images.setdefault(image_key(image["id"]), image) != image:
                raise UserError(f"{path} has two images with id {image['id']}. Renumber one.")
    for key in annotated:
        if key not in images:
            problems.error(
                f'{path} annotates image {key}, which is not among its "images". '
                "Add the image, or remove the annotation."
            )
    return images


def image_records(
    images: Mapping[str, Entry],
    path: Path,
    folder: Path | None,
    problems: Problems,
    masks: Path | None = None,
) -> tuple[Path | None, dict[str, dict[str, Any]]]:
    """The photographs' folder, and the start of each image's record. Its size may be missing."""
    names = list(map(image_name, images.values()))
    folder, files = locate_photos(names, path, folder, masks)
    records = {}
    for (key, image), name, file in zip(images.items(), names, files, strict=True):
        with problems.caught():
            record = {"image_id": image["id"], "name": name, "file_name": file}
            if image.get("height") and image.get("width"):
                record |= {side: int(float(image[side])) for side in ("height", "width")}
                check_listed_size((record["height"], record["width"]), file, path)
            records[key] = record
    return folder, records


def measure_if_unlisted(record: dict[str, Any], path: Path) -> None:
    if "height" not in record:
        if not Path(record["file_name"]).is_file():
            raise UserError(
                f'{path} gives no "width" and "height" for {record["name"]}, and the photograph '
                "is not found. Add them, or give the photographs' folder."
            )
        record["height"], record["width"] = upright_size(record["file_name"])
