"""labelme's own files: one JSON file of shapes for each photograph."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from tqdm import tqdm

from panoptic_comp.data.coco_json import Entry, expecting
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import WHOLE, LabelPath, split_named_in
from panoptic_comp.data.images import check_listed_size, upright_size
from panoptic_comp.data.outlines import (
    Outline,
    as_text,
    circle,
    encode_patch,
    polygon_of,
    rectangle,
    to_rle,
)
from panoptic_comp.data.photos import PHOTO_SUFFIXES, FileFinder, files_under, posix
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import (
    Shape,
    ShapesFormat,
    background_of,
    categories_of_shapes,
    check_shapes,
    is_background,
    only_boxes,
)
from panoptic_comp.errors import UserError
from panoptic_comp.files import METRICS, read_json
from panoptic_comp.structures import Categories, Size
from panoptic_comp.structures.categories import class_key

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source

_IGNORED = "__ignore__"
# labelme's own converters draw lines and points this wide, in pixels.
_STROKE = 10
_JSON = (".json",)


class Labelme(ShapesFormat):
    description = "a folder of labelme files"
    rank = 40

    def recognises(self, labels: LabelPath) -> bool:
        if not labels.path.is_dir():
            return _is_labelme(labels.content)
        return any(map(_starts_as_labelme, islice(files_under(labels.path, _JSON), 50)))

    def splits(self, source: "Source") -> dict[str, "Source"]:
        """Folders are splits only if all the files are in them, and no two are named alike."""
        if not source.labels.is_dir():
            return {WHOLE: source}
        files = filter(_starts_as_labelme, files_under(source.labels, _JSON))
        tops = {source.labels / file.relative_to(source.labels).parts[0] for file in files}
        folders = {split_named_in(top.name) if top.is_dir() else None: top for top in tops}
        if None in folders or len(folders) < len(tops):
            return {WHOLE: source}
        return {
            str(name): replace(
                source, labels=folder, images=_inside(source.images, folder), split=""
            )
            for name, folder in folders.items()
        }

    def read(self, source: "Source", labels: LabelPath, problems: Problems) -> Dataset:
        path, finder = labels.path, FileFinder()
        root = path if path.is_dir() else path.parent
        files = list(files_under(path, _JSON)) if path.is_dir() else [path]
        files = [file for file in files if file.name != METRICS or _starts_as_labelme(file)]
        labelled, shape_types = [], set()
        for file in tqdm(files, "Reading labels", unit="file", delay=2):
            with problems.caught(), expecting(file, "labelme's", "Save it again with labelme."):
                if _is_labelme(content := read_json(file)):
                    image = _image(content, file, root, source.images, finder)
                    size = image["height"], image["width"]
                    labelled.append((image, list(_objects(content["shapes"], size))))
                    shape_types |= {shape.get("shape_type") for shape in content["shapes"]}
        if shape_types == {"rectangle"}:
            raise only_boxes(path)
        if not (shape_types or problems.errors):
            raise UserError(f"{path} has no shapes. Outline the objects in labelme.")
        names = {name for _, objects in labelled for name, _ in objects if not _is_hole(name)}
        entries = [{"id": id_, "name": name} for id_, name in enumerate(sorted(names), 1)]
        categories = categories_of_shapes(entries, None, source.kinds, path)
        records = [
            self.record(image, (_shape(*found, categories) for found in objects), categories)
            for image, objects in labelled
        ]
        check_shapes(records, path, problems)
        _check_photos(records, source, problems)
        return Dataset(categories, records, source.images or root)


def _is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def _starts_as_labelme(path: Path) -> bool:
    """labelme writes the shapes first. With sorted keys they come last, after the photograph."""
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")  # Without its zeros, UTF-16 reads as ASCII.
    return any(key in start for key in (b'"shapes"', b'"imagePath"', b'"imageData"'))


def _inside(images: Path | None, split: Path) -> Path | None:
    return images / split.name if images and (images / split.name).is_dir() else images


def _image(
    content: Entry, file: Path, root: Path, images: Path | None, finder: FileFinder
) -> Record:
    written = posix(content.get("imagePath") or "")
    base, inside = PurePosixPath(written).name, file.parent.relative_to(root)
    folders = [images / inside, images] if images else [file.parent]
    # People rename a photograph and its file together, and `imagePath` then names another one.
    namesakes = [file.stem + suffix for suffix in (PurePosixPath(base).suffix, *PHOTO_SUFFIXES)]
    places = [(folder, name) for folder in folders for name in namesakes]
    places += [(folder, base) for folder in folders if images]
    places += [(file.parent, written), (file.parent, base), (file.parent.parent / "images", base)]
    if PurePosixPath(base).stem == file.stem and not images:
        places.insert(0, (file.parent, written))
    found = (finder.find(folder, name) for folder, name in places)
    photo = next((path for path in found if path and path.is_file() and path != file), None)
    name = (inside / (photo.name if photo else base or f"{file.stem}.jpg")).as_posix()
    file_name = str(photo or (file if content.get("imageData") else folders[0] / written))
    if content.get("imageHeight") and content.get("imageWidth"):
        size = int(content["imageHeight"]), int(content["imageWidth"])
        check_listed_size(size, file_name, file)
    else:
        size = upright_size(file_name)
    image = {"image_id": name, "name": name, "file_name": file_name}
    return {**image, "height": size[0], "width": size[1]}


def _objects(shapes: Sequence[Entry], size: Size) -> Iterator[tuple[str, Outline]]:
    """Shapes of one label and group id are the pieces of one object."""
    pieces: dict[tuple[str, object], list[Outline]] = {}
    for shape in shapes:
        if shape["label"] in (None, ""):
            raise ValueError("a shape has no label")
        group = object() if shape.get("group_id") is None else str(shape["group_id"])
        if outline := _outline(shape, size):
            pieces.setdefault((class_key(shape["label"]), group), []).append(outline)
    for (name, _), outlines in pieces.items():
        polygons = [outline for outline in outlines if isinstance(outline, list)]
        if len(polygons) == len(outlines):
            yield name, [polygon for outline in polygons for polygon in outline]
        else:
            yield name, as_text(coco_mask.merge([to_rle(outline, size) for outline in outlines]))


def _outline(shape: Entry, size: Size) -> Outline | None:
    kind, flat = shape.get("shape_type") or "polygon", polygon_of(shape["points"])
    if kind == "rectangle" and len(flat) == 4:
        return [rectangle(*flat)]
    if kind in ("polygon", "rectangle", "oriented_rectangle", "rotation"):
        return [flat] if len(flat) > 4 else None
    if kind == "circle":
        return [circle(*flat)]
    points = np.reshape(flat, (-1, 2))
    if kind in ("point", "points"):
        return [circle(x, y, x + _STROKE / 2, y) for x, y in points]
    if kind in ("line", "linestrip"):
        corner = (points.min(0) - _STROKE).clip(0, size[::-1]).astype(int)
        extent = (points.max(0) + _STROKE).clip(0, size[::-1]).astype(int) - corner
        patch = Image.new("L", extent.tolist())
        ImageDraw.Draw(patch).line((points - corner).ravel().tolist(), 1, _STROKE, "curve")
    elif kind == "mask":
        corner = points.min(0).round().astype(int)
        try:
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError("a shape's mask is no picture") from error
    else:
        raise ValueError(f'the shape type "{kind}" is unknown')
    return as_text(encode_patch(np.asarray(patch) > 0, int(corner[1]), int(corner[0]), size))


def _is_hole(name: str) -> bool:
    return name == _IGNORED or is_background(name)


def _shape(name: str, outline: Outline, categories: Categories) -> Shape:
    if _is_hole(name):
        background = None if name == _IGNORED else background_of(categories)
        return Shape(-1 if background is None else background, False, outline, is_hole=True)
    index = categories.names.index(name)
    return Shape(index, categories.is_thing(index), outline)


def _check_photos(records: Sequence[Record], source: "Source", problems: Problems) -> None:
    names: set[str] = set()
    for record in records:
        if record["name"] in names:
            problems.error(f"{source.labels} has two files for {record['name']}. Keep one.")
        names.add(record["name"])
    if source.labels.is_dir():
        used = {Path(record["file_name"]).name for record in records}
        problems.note(
            "A photograph with no labelme file is left out.",
            [str(p) for p in files_under(source.labels, PHOTO_SUFFIXES) if p.name not in used],
        )


FORMAT = Labelme()
