"""What COCO's panoptic and instances files have in common: classes, images and their ids."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories

Entry = Mapping[str, Any]

HOW_TO_NAME_KINDS = (
    "Name the thing classes with --things or PANOPTIC_COMP.DATA.THINGS, or the stuff classes "
    "with --stuff or PANOPTIC_COMP.DATA.STUFF."
)


@dataclass(frozen=True)
class ThingStuffNames:
    """The classes that the user names as things or as stuff, overruling the file.

    When only one kind is named, all other classes are of the other kind.
    """

    things: Sequence[str] = ()
    stuff: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.things or self.stuff)

    def apply(self, entries: Sequence[Entry], path: Path) -> list[Entry]:
        """The categories, with `isthing` as named."""
        names = [str(entry["name"]) for entry in entries]
        for name in (*self.things, *self.stuff):
            if name not in names:
                raise UserError(
                    f'{path} has no class "{name}" to be a thing or stuff. Its classes are: '
                    f"{', '.join(names[:30])}."
                )
            if name in self.things and name in self.stuff:
                raise UserError(f'"{name}" is named both as a thing and as stuff. Choose one.')
        return [
            {**entry, "isthing": self._is_thing(name, entry.get("isthing"))}
            for name, entry in zip(names, entries, strict=True)
        ]

    def _is_thing(self, name: str, in_file: Any) -> Any:
        if name in self.things or name in self.stuff:
            return name in self.things
        return in_file if bool(self.things) == bool(self.stuff) else not self.things


@contextmanager
def expecting_coco(where: object, form: str = "panoptic or instances") -> Iterator[None]:
    """A missing or mistyped field becomes a message about the file."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{where} is not in COCO's {form} format: {cause}. Export it again as COCO JSON."
        ) from error


def distinct_categories(entries: Sequence[Entry], path: Path) -> Categories:
    categories = Categories.from_coco(entries)
    if len(categories.index_of_id) < len(categories):
        id_ = Counter(categories.ids).most_common(1)[0][0]
        raise UserError(f"{path} has two categories with id {id_}. Give each its own id.")
    return categories


def class_index(entry: Entry, categories: Categories, where: str) -> int:
    index = categories.index_of_id.get(int(entry["category_id"]))
    if index is None:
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


def posix(name: str) -> str:
    return name.replace("\\", "/")


def annotated_images(
    content: Entry, annotated: Collection[str], path: Path, folder: Path | None, problems: Problems
) -> dict[str, dict[str, Any]]:
    """The start of each annotated image's record, by image key. Its size may be missing."""
    images: dict[str, Entry] = {}
    for image in content["images"]:
        with problems.caught():
            if images.setdefault(image_key(image["id"]), image) != image:
                raise UserError(f"{path} has two images with id {image['id']}. Renumber one.")
    for key in annotated:
        with problems.caught():
            if key not in images:
                raise UserError(
                    f'{path} annotates image {key}, which is not among its "images". '
                    "Add the image, or remove the annotation."
                )
    names = {key: posix(image["file_name"]) for key, image in images.items()}
    problems.note(
        "An image with no annotation is left out.",
        [name for key, name in names.items() if key not in annotated],
    )
    names = {key: name for key, name in names.items() if key in annotated}
    skipped = _foreign_parts(list(names.values()), folder) if folder else 0
    records = {}
    for key, name in names.items():
        local = Path(*PurePosixPath(name).parts[skipped:]) if skipped else name
        records[key] = {"image_id": images[key]["id"], "name": name}
        records[key]["file_name"] = str((folder or Path()) / local)
        if images[key].get("height") and images[key].get("width"):
            records[key] |= {side: int(images[key][side]) for side in ("height", "width")}
    return records


def _foreign_parts(names: list[str], folder: Path) -> int:
    """How many leading folders, shared by all the names, belong to the exporting tool's layout."""
    paths = [PurePosixPath(name).parts for name in names]
    for skipped in range(min(map(len, paths), default=0)):
        if any(folder.joinpath(*parts[skipped:]).is_file() for parts in paths[:20]):
            return skipped
        if len({parts[skipped] for parts in paths}) > 1:
            break
    return 0
