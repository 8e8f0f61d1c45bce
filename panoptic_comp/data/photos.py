"""Finding the files that labels name, however the names were spelt on their way to this disk."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from panoptic_comp.errors import UserError
from panoptic_comp.files import is_result

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif")
# How many names are tried on a folder before it is given up.
_TRIED = 20


def posix(name: str) -> str:
    return name.replace("\\", "/")


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def name_key(name: str) -> str:
    """The same for names that differ by Unicode form, URL escapes or the extension's case."""
    stem, dot, extension = unicodedata.normalize("NFC", unquote(posix(name))).rpartition(".")
    return stem + dot + (extension.lower() if dot and "/" not in extension else extension)


class FileFinder:
    """Lists each folder once, and only if a name is not there as it is written."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}

    def find(self, folder: Path, name: str) -> Path | None:
        path = folder / name
        if os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
            return path
        for part in PurePosixPath(name).parts:
            folder /= self._listing(folder).get(name_key(part), part)
        return folder if os.path.exists(folder) else None  # noqa: PTH110

    def path(self, folder: Path, name: str) -> str:
        """A missing file keeps its name, for the message of whoever opens it."""
        # Path objects would take most of the time that reading a large dataset takes.
        path = os.path.join(folder, name)  # noqa: PTH118
        return path if os.path.exists(path) else str(self.find(folder, name) or path)  # noqa: PTH110

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = {name_key(p.name): p.name for p in folder.iterdir()}
            except (OSError, ValueError):
                self._listings[folder] = {}
        return self._listings[folder]


def locate_photos(
    names: Sequence[str], labels: Path, images: Path | None, masks: Path | None = None
) -> tuple[Path | None, list[str]]:
    """The folder, and each name's path. Without `images`, the usual places are tried.

    The label PNGs in `masks` can have the photographs' names, so that folder is never chosen.
    """
    finder, paths = FileFinder(), [name.removeprefix("./").split("/") for name in names]
    sample = paths[:: max(1, len(paths) // _TRIED)]
    # Leading folders that all the names share may belong to the exporting tool's own layout.
    shared = len(os.path.commonprefix([parts[:-1] for parts in paths]))
    places = [
        (folder, skipped)
        for skipped in range(shared + 1)
        for folder in (_given_folders(labels, images) if images else _usual_folders(labels))
        if folder.is_dir() and (images or not (masks and folder.samefile(masks)))
    ]
    hits = [
        sum(bool(finder.find(folder, "/".join(parts[skipped:]))) for parts in sample)
        for folder, skipped in places
    ]
    if not any(hits):
        return images, [os.path.join(images or "", name) for name in names]  # noqa: PTH118
    folder, skipped = places[hits.index(max(hits))]
    return folder, [finder.path(folder, "/".join(parts[skipped:])) for parts in paths]


def _given_folders(labels: Path, images: Path) -> list[Path]:
    """The folder that was named for a whole export may have one inside it for each split."""
    return [images, images / labels.stem.rpartition("_")[2], images / labels.absolute().parent.name]


def _usual_folders(labels: Path) -> Iterator[Path]:
    """Where COCO, Cityscapes and the labelling tools put photographs, the most specific first."""
    here = labels.absolute().parent
    # "instances_val2017" goes with the folder "val2017".
    last_word = re.sub(r"(?<=test)-dev", "", labels.stem).rpartition("_")[2]
    for split in dict.fromkeys([labels.stem, last_word]):
        for root in (here, here.parent):
            yield from (root / "images" / split, root / split / "images", root / f"{split}_images")
            yield root / "leftImg8bit" / split
    if last_word != labels.stem:
        yield from (here / last_word, here.parent / last_word)
    yield from (here / "images", here / "JPEGImages", here / "data", here)
    yield from (here.parent / "images" / here.name, here.parent / "images")
    yield from (here / labels.stem, here.parent / labels.stem, here.parent)


def files_under(folder: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """At any depth and through links, in order of name, without hidden files and our overlays."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith((".", "__MACOSX")) or is_result(Path(parent, name)))
            and Path(parent, name).resolve() not in seen
        )
        for name in sorted(names):
            if name.lower().endswith(tuple(suffixes)) and not name.startswith("."):
                yield Path(parent, name)
