"""YOLO segmentation labels: a `data.yaml`, and a text file of polygons for each photograph."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml
from tqdm import tqdm

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import WHOLE, LabelPath, split_named_in
from panoptic_comp.data.images import upright_size
from panoptic_comp.data.outlines import polygon_of
from panoptic_comp.data.photos import PHOTO_SUFFIXES, FileFinder, files_under, posix, read_lines
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import Shape, ShapesFormat, categories_of_shapes, check_shapes
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source

# Label Studio exports this list of names, and no YAML file.
_CLASS_LIST = "classes.txt"
# Tools let a point stray a little outside the image, but a larger value is in pixels.
_MAX_FRACTION = 2.0

Row = tuple[int, tuple[float, ...]]  # a class, and its coordinates as fractions of the image


class Yolo(ShapesFormat):
    description = "a YOLO data.yaml"
    rank = 0

    def recognises(self, labels: LabelPath) -> bool:
        return _settings_file(labels.path) is not None

    def splits(self, source: "Source") -> dict[str, "Source"]:
        path = _settings_file(source.labels) or source.labels
        names = _split_paths(_read_settings(path), path, source.images)
        return {name: replace(source, labels=path, split=name) for name in names}

    def read(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        path, settings = labels.path, _read_settings(labels.path)
        names = _class_names(settings, path)
        images, finder = _images(source, settings, problems), FileFinder()
        files = [_label_file(Path(image["file_name"]), finder) for image in images]
        if images and not any(files):
            raise UserError(
                f"{path}: no photograph has a label file, such as {images[0]['file_name']}. Put "
                'them in a folder "labels" beside "images", each named like its photograph.'
            )
        problems.note(
            "A photograph has no label file, so it is taken to have nothing in it.",
            [image["name"] for image, file in zip(images, files, strict=True) if not file],
        )
        labelled = []
        for image, file in zip(images, files, strict=True):
            with problems.caught():
                labelled.append((image, _read_rows(file, names, path) if file else []))
        categories = _categories(names, {id_ for _, rows in labelled for id_, _ in rows}, source)
        records = [
            self.record(image, (_shape(row, image, categories) for row in rows), categories)
            for image, rows in labelled
        ]
        check_shapes(records, path, problems)
        return Dataset(categories, records, path.parent)

    def read_images(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        settings = _read_settings(labels.path)
        categories = _categories(_class_names(settings, labels.path), None, source)
        images = _images(source, settings, problems)
        return Dataset(categories, images, labels.path.parent)


def _settings_file(path: Path) -> Path | None:
    if not path.is_dir():
        return (
            path if path.suffix.lower() in (".yaml", ".yml") or path.name == _CLASS_LIST else None
        )
    files = [file for file in sorted(path.glob("[!.]*.y*ml")) if b"names" in file.read_bytes()]
    files = [file for file in files if file.stem in ("data", "dataset")] or files
    if len(files) > 1:
        raise UserError(f"{path} has both {files[0].name} and {files[1].name}. Name one of them.")
    if not files and (path / _CLASS_LIST).is_file() and (path / "labels").is_dir():
        return path / _CLASS_LIST
    return files[0] if files else None


def _read_settings(path: Path) -> dict[str, Any]:
    if path.name == _CLASS_LIST:
        return {"names": list(filter(str.strip, read_lines(path))), WHOLE: "images"}
    try:
        # Every value stays text, so that a class called "no" or "01" keeps its name.
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} is not valid YAML: {cause}. Correct it.") from error
    if not (isinstance(settings, dict) and ("names" in settings or "nc" in settings)):
        raise UserError(f'{path} has no "names", so it is no YOLO data.yaml. Give that file.')
    if "kpt_shape" in settings:
        raise UserError(f"{path} has keypoints and no masks. Export it for segmentation.")
    return settings


def _class_names(settings: Mapping[str, Any], path: Path) -> dict[int, str]:
    try:
        names = settings.get("names") or [f"class_{n}" for n in range(int(settings["nc"]))]
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(id_): name.strip() for id_, name in pairs}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(
            f'{path}: "names" is neither a list of names nor numbers with names. Correct it.'
        ) from error


def _categories(names: Mapping[int, str], used: set[int] | None, source: "Source") -> Categories:
    entries = [{"id": id_, "name": name} for id_, name in names.items()]
    return categories_of_shapes(entries, used, source.kinds, source.labels)


def _split_paths(
    settings: Mapping[str, Any], path: Path, images: Path | None
) -> dict[str, list[Path]]:
    """The folders or lists of photographs of each split that is on disk."""
    found: dict[str, list[Path]] = {}
    here, root = path.absolute().parent, str(settings.get("path", ""))
    # Ultralytics keeps its datasets in one folder, away from their YAML files.
    folders = [here, here / "datasets", here.parent / "datasets", *filter(None, [images])]
    for key, value in settings.items():
        split = WHOLE if key in (WHOLE, "default") else split_named_in(key)
        if not (split and key.isalpha()) or value in ("", "null", "~", "None", []):
            continue
        written = [str(entry) for entry in value] if isinstance(value, list) else [str(value)]
        places = [_find(entry, folders, root, FileFinder()) for entry in written]
        if all(places):
            found[split] = [place for place in places if place]
        elif split == "train" or any(places):
            # Roboflow names all three splits, even those that it did not export.
            raise UserError(
                f'{path} has "{key}: {written[places.index(None)]}", which is not found. '
                "Write it from the file's own folder, or give the dataset's folder with --images."
            )
    if not found:
        raise UserError(f'{path} names no photographs. Add a line such as "train: images/train".')
    # Ultralytics needs a "val", so people with one set name it twice.
    distinct = {
        split: places
        for split, places in found.items()
        if split == "train" or places != found.get("train")
    }
    return {WHOLE: distinct["train"]} if len(distinct) == 1 < len(found) else distinct


def _find(written: str, folders: list[Path], root: str, finder: FileFinder) -> Path | None:
    """From one of `folders`. The path may start on another machine, or with Roboflow's "../"."""
    parts = PurePosixPath(os.path.expanduser(PurePosixPath(posix(root), posix(written)))).parts  # noqa: PTH111
    # The split's own folder is never dropped, or "test/images" could stand for all the images.
    own = parts[len(parts) - len(PurePosixPath(posix(written)).parts) :]
    kept = next((n for n, p in enumerate(own[::-1], 1) if p.isalnum() and split_named_in(p)), 1)
    endings = [str(PurePosixPath(*parts[n:])) for n in range(len(parts) - kept + 1)] or ["."]
    inside = [name for name in endings if not name.startswith(("/", ".."))]
    # "../train/images" is looked for inside the dataset's folder first, since the folder beside it
    # may be another dataset's. A bare last name, such as "images", says too little to come first.
    names = *(name for name in inside if "/" in name), endings[0], *inside
    for folder, name in product(folders, names):
        if path := finder.find(folder.absolute(), name):
            return Path(os.path.normpath(path))
    return None


def _photos(place: Path, settings_file: Path) -> Iterator[Path]:
    if place.is_dir():
        yield from files_under(place, PHOTO_SUFFIXES)
        return
    finder = FileFinder()
    for line in filter(None, map(str.strip, read_lines(place))):
        found = _find(line, [place.parent, settings_file.parent], "", finder)
        yield found or place.parent / posix(line)


def _images(source: "Source", settings: Mapping[str, Any], problems: Problems) -> list[Record]:
    places = _split_paths(settings, source.labels, source.images)[source.split]
    photos = list(dict.fromkeys(p for place in places for p in _photos(place, source.labels)))
    if not photos:
        raise UserError(f"{places[0]} holds no photographs. Check the paths in {source.labels}.")
    root = Path(os.path.normpath(source.labels.absolute().parent))
    stems = Counter(_results_id(photo) for photo in photos)
    images = []
    for photo in tqdm(photos, "Reading sizes", unit="image", delay=2):
        name = Path(os.path.relpath(photo, root)).as_posix()
        with problems.caught():
            height, width = upright_size(photo)
            image_id = _results_id(photo) if stems[_results_id(photo)] == 1 else name
            image = {"image_id": image_id, "name": name, "file_name": str(photo)}
            images.append({**image, "height": height, "width": width})
    return images


def _results_id(photo: Path) -> int | str:
    """The image's id in the COCO results that Ultralytics saves."""
    return int(photo.stem) if photo.stem.isdecimal() else photo.stem


def _label_file(photo: Path, finder: FileFinder) -> Path | None:
    """In "labels" in place of the last folder called "images", or else beside the photograph."""
    folders = [photo.parent]
    for parent in photo.parents:
        if parent.name.lower() == "images":
            inside = photo.parent.relative_to(parent)
            folders[:0] = [parent.with_name(name) / inside for name in ("labels", "Labels")]
            break
    return next(filter(None, (finder.find(f, f"{photo.stem}.txt") for f in folders)), None)


def _read_rows(path: Path, names: Mapping[int, str], settings_file: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where = f"{path}, line {number}"
        try:
            id_, *values = map(float, line.split())
        except ValueError as error:
            raise UserError(f"{where}: {error}. Write numbers, with spaces between.") from error
        if id_ not in names:
            raise UserError(f'{where}: class {id_:g} is not in {settings_file}. Add it to "names".')
        if len(values) < 4 or len(values) % 2:
            raise UserError(
                f"{where} has {len(values)} numbers after its class, which are no pairs of x and "
                "y. Export it again, without confidences."
            )
        if not all(abs(value) <= _MAX_FRACTION for value in values):
            raise UserError(
                f"{where}: the coordinates are no fractions of the image. Divide them by its "
                "width and height."
            )
        rows.append((int(id_), tuple(values)))
    return list(dict.fromkeys(rows))  # Ultralytics, too, drops a row that is repeated.


def _shape(row: Row, image: Record, categories: Categories) -> Shape:
    index = categories.index_of_id[row[0]]
    points = np.reshape(row[1], (-1, 2)) * (image["width"], image["height"])
    if len(points) > 2:
        return Shape(index, categories.is_thing(index), [polygon_of(points)])
    centre, sides = points
    box = [*(centre - sides / 2).tolist(), *sides.tolist()]
    return Shape(index, categories.is_thing(index), None, box=box)


FORMAT = Yolo()
