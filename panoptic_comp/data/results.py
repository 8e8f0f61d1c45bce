"""Any framework's detections and semantic maps, as files, and the dataset that they are for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.coco_json import Entry, class_index, expecting_coco, image_key, image_name
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.images import distinct_ids, open_image
from panoptic_comp.data.labels import check_size
from panoptic_comp.data.outlines import read_outline, to_rle
from panoptic_comp.data.pairing import pair_images
from panoptic_comp.data.photos import FileFinder
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.structures import Categories
from panoptic_comp.structures.categories import class_key

# How the values of semantic PNGs stand for classes.
NUMBERINGS = ("ids", "indices", "stuff")
UNLABELLED = -1


class MaskResults:
    """A COCO results file: a list of `image_id`, `category_id`, `segmentation` and `score`."""

    def __init__(self, path: Path, categories: Categories) -> None:
        self.path = path
        self.categories = categories
        self.by_image: dict[str, list[Entry]] = defaultdict(list)
        self._images: list[Record] = []  # as the file names them, if it does
        content = read_json(path)
        with expecting_coco(path, "results"):
            is_dataset = isinstance(content, dict)
            if is_dataset:
                self._check_ids(content.get("categories") or [])
                self._images = [
                    {"image_id": image["id"], "name": image_name(image)}
                    for image in content.get("images") or []
                    if image.get("file_name")
                ]
            entries = content["annotations"] if is_dataset else content
            # Among things, the added background's id is more likely a class counted from 1.
            things = categories.ids[: categories.num_things]
            self._may_use_background = (is_dataset and bool(content.get("categories"))) or not any(
                int(entry["category_id"]) in things for entry in entries
            )
            for entry in entries:
                self._check(entry)
                self.by_image[image_key(entry["image_id"])].append(entry)

    def check_images(self, records: Sequence[Record], may_have_more: bool) -> None:
        """Where the file names its images, its results follow those names and not their ids."""
        if self._images:
            partners = pair_images(records, self._images, self.path, "image")
            new_keys = {
                image_key(partner["image_id"]): image_key(record["image_id"])
                for record, partner in zip(records, partners, strict=True)
                if partner
            }
            names = {image_key(i["image_id"]): f"named {i['name']}" for i in self._images}
            self.by_image = {
                new_keys.get(key, names.get(key, key)): found
                for key, found in self.by_image.items()
            }
            self._images = []
        unknown = self.by_image.keys() - {image_key(record["image_id"]) for record in records}
        if unknown and (len(unknown) == len(self.by_image) or not may_have_more):
            raise UserError(
                f"{self.path} has results for image {min(unknown)}, which the dataset lacks. "
                "Give the dataset that they were made for."
            )

    def masks(self, record: Record) -> Iterator[tuple[np.ndarray, int, float]]:
        """The image's (H, W) masks, each with its class index and score."""
        size, where = (record["height"], record["width"]), f"{self.path}, image {record['name']}"
        for entry in self.by_image.get(image_key(record["image_id"]), []):
            with expecting_coco(where, "results"):
                outline = read_outline(entry, size, where)
            if outline:
                mask = coco_mask.decode(to_rle(outline, size)).view(bool)
                yield mask, self._class(entry, where), float(entry.get("score", 1))

    def _class(self, entry: Entry, where: str) -> int:
        return class_index(entry, self.categories, where, self._may_use_background)

    def _check(self, entry: Entry) -> None:
        where = f"{self.path}, image {entry['image_id']}"
        if "segmentation" not in entry:
            raise UserError(f'{where}: a result has no "segmentation". Give the file with masks.')
        is_thing = self.categories.is_thing(self._class(entry, where))
        if is_thing and not 0 <= float(entry.get("score", math.nan)) <= 1:
            raise UserError(f'{where}: a thing needs a "score" between 0 and 1.')

    def _check_ids(self, entries: Sequence[Entry]) -> None:
        names = dict(zip(self.categories.ids, self.categories.names, strict=True))
        for entry in entries:
            name = names.get(int(entry["id"]), entry["name"])
            if class_key(name) != class_key(entry["name"]):
                raise UserError(
                    f'Category {entry["id"]} is "{entry["name"]}" in {self.path}, and "{name}" in '
                    "the dataset. Use the files that belong together."
                )


class SemanticPNGs:
    """A folder with a grey or palette PNG for each image, named like it."""

    def __init__(self, folder: Path, categories: Categories, numbering: str = "ids") -> None:
        self.folder = folder
        self.numbering = numbering
        self._finder = FileFinder()
        # 0 and 255 are the usual marks for no class, unless they are one.
        self.index_of_value = {0: UNLABELLED, 255: UNLABELLED} | {
            "ids": categories.index_of_id,
            "indices": {index: index for index in range(len(categories))},
            "stuff": dict(enumerate(range(categories.num_things, len(categories)), 1)),
        }[numbering]

    def path(self, record: Record) -> Path:
        name = PurePosixPath(record["name"]).with_suffix(".png")
        found = (self._finder.find(self.folder, tried) for tried in (str(name), name.name))
        return next(filter(None, found), self.folder / name.name)

    def check_images(self, records: Sequence[Record]) -> None:
        owners: dict[Path, str] = {}
        for record in records:
            path, name = self.path(record), record["name"]
            if not path.is_file():
                raise UserError(f"{name} has no semantic map: {path} is missing.")
            if owners.setdefault(path, name) != name:
                raise UserError(
                    f"{path} could be the map of {owners[path]} or of {name}. Put each map under "
                    "its image's folders."
                )

    def classes(self, record: Record) -> np.ndarray:
        """(H, W) int32 class indices, or UNLABELLED."""
        path = self.path(record)
        with open_image(path) as image:
            channels = 3 if image.mode.startswith("RGB") else 1
            values = np.atleast_3d(np.asarray(image))[..., :channels]
        if (values != values[..., :1]).any():
            raise UserError(f"{path} is a colour picture. Save the class numbers as a grey PNG.")
        values = values[..., 0].astype(np.int32)
        check_size(str(path), (values.shape[0], values.shape[1]), record)
        present = distinct_ids(values)
        if unknown := [value for value in present if value not in self.index_of_value]:
            raise UserError(
                f"{path} has the value {unknown[0]}, which is no class when read as "
                f'"{self.numbering}". Say how classes are numbered with --semantic-values.'
            )
        indices = np.array([self.index_of_value[value] for value in present], dtype=np.int32)
        return indices[np.searchsorted(present, values)]
