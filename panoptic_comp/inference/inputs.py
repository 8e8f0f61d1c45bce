"""Finding the photographs and videos that a command was given."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from panoptic_comp.errors import UserError
from panoptic_comp.files import is_result
from panoptic_comp.inference.output_folder import check_out_of_the_way

# HEIC is listed so that such files are reported, and not passed over.
PHOTO_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".webm", ".wmv"),
}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_photos(
    inputs: Sequence[Path], out: Path, suffixes: Collection[str] = PHOTO_SUFFIXES
) -> dict[str, Path]:
    """The files, by their path within the folder given; by a longer one if names collide."""
    found: dict[Path, str] = {}
    for given in inputs:
        if given.is_dir():
            for name in _walk(given.resolve(), Path(), suffixes):
                found.setdefault(given.resolve() / name, name.as_posix())
        elif given.exists():
            found.setdefault(given.parent.resolve() / given.name, given.name)
        else:
            raise UserError(f"{given} does not exist. Give photographs, or folders of them.")
    if not found:
        raise UserError(f"No photographs ({', '.join(sorted(suffixes))}) in {inputs[0]}.")
    check_out_of_the_way((Path(os.path.realpath(path)) for path in found), out)
    if len(set(found.values())) == len(found):
        return {name: path for path, name in found.items()}
    shared = os.path.commonpath(list(found))
    return {path.relative_to(shared).as_posix(): path for path in found}


def _walk(
    folder: Path, name: Path, suffixes: Collection[str], above: Sequence[Path] = ()
) -> Iterator[Path]:
    """The names of the files at any depth below `folder`, a real path whose own name is `name`.

    Hidden files, such as macOS's `._photo.jpg`, and earlier results are passed over. A broken
    link or a locked folder is listed like a file, so that it is reported when it is read.
    """
    above = [*above, folder]
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.exists():
            if path.suffix.lower() in ("", *suffixes):
                yield name / path.name
        elif not path.is_dir():
            if path.suffix.lower() in suffixes and path.is_file():
                yield name / path.name
        elif not os.access(path, os.R_OK | os.X_OK):
            yield name / path.name
        elif not (is_result(real := path.resolve()) or _is_needless_link(path, real, above)):
            yield from _walk(real, name / path.name, suffixes, above)


def _is_needless_link(path: Path, real: Path, above: Sequence[Path]) -> bool:
    """Whether it leads back up, or to a folder that is searched under its own name."""
    if any(outer.is_relative_to(real) for outer in above):
        return True
    if not (path.is_symlink() and real.is_relative_to(above[0])):
        return False
    return not any(part.startswith(".") for part in real.relative_to(above[0]).parts)
