"""Finding the photographs and videos that a command was given."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from panoptic_comp.errors import UserError
from panoptic_comp.inference.output_folder import check_out_of_the_way, holds_results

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
    check_out_of_the_way((path.resolve() for path in found), out)
    if len(set(found.values())) == len(found):
        return {name: path for path, name in found.items()}
    shared = os.path.commonpath(list(found))
    return {path.relative_to(shared).as_posix(): path for path in found}


def _walk(
    folder: Path, name: Path, suffixes: Collection[str], above: Sequence[Path] = ()
) -> Iterator[Path]:
    """The names of the files at any depth below `folder`, a real path whose own name is `name`.

    Links are followed, but for those that lead back up. Hidden files, such as macOS's
    `._photo.jpg`, and earlier results are passed over.
    """
    above = [*above, folder]
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            real = path.resolve()
            if not (holds_results(real) or any(outer.is_relative_to(real) for outer in above)):
                yield from _walk(real, name / path.name, suffixes, above)
        elif path.suffix.lower() in suffixes and (path.is_file() or path.is_symlink()):
            yield name / path.name  # A broken link is reported when it is read.
        elif path.is_symlink() and not path.exists() and not path.suffix:
            raise UserError(
                f"{path} links to {path.readlink()}, which cannot be reached. "
                "Mend the link, or remove it."
            )
