"""The one way to read labels, for training, evaluation and checking alike."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from panoptic_comp.data.amodal import read_amodal as read_amodal
from panoptic_comp.data.class_matching import with_classes as with_classes
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import (
    WHOLE,
    LabelFormat,
    LabelPath,
    format_of,
    layout_of,
    split_named_in,
)
from panoptic_comp.data.id_maps import visible_instances
from panoptic_comp.data.images import (
    SIDEWAYS,
    open_image,
    orientation_of,
    read_photo,
    turned_back,
)
from panoptic_comp.data.outlines import Patch, decode_patch, to_rle
from panoptic_comp.data.photos import name_key, read_lines
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import uncut_instances
from panoptic_comp.errors import UserError
from panoptic_comp.files import write_text
from panoptic_comp.structures import Categories, Panoptic, Size

logger = logging.getLogger(__name__)

# What `iscrowd` means in an instances file. By default the file's other contents decide.
ISCROWD_MEANINGS = ("crowds", "objects")


@dataclass(frozen=True)
class Source:
    """A dataset's files, and how to read them."""

    labels: Path  # a file or folder in one of the `formats`
    images: Path | None = None  # the photographs, if not in one of the usual places
    masks: Path | None = None  # a panoptic file's PNGs, likewise
    instances: Path | None = None  # a COCO instances file, with the things' uncut masks
    kinds: ThingStuffNames = field(default_factory=ThingStuffNames)
    split: str = ""  # of several in `labels`; by default val, else test, else train
    subset: Path | None = None  # a file of `write_subset`, with the only images to read
    iscrowd: str = ""  # one of ISCROWD_MEANINGS

    def read(self, problems: Problems | None = None) -> Dataset:
        """The records. The labels' pixels are read later, by `read_panoptic`."""
        problems = problems or Problems()
        reader, source, labels = self._open()
        dataset = self._restricted(reader.read(source, labels, problems))
        if not (dataset.records or problems.errors):
            raise UserError(f"{source.labels} has no labelled images. Export it again with them.")
        return dataset

    def read_images(self) -> Dataset:
        """Every image's id, name, file and size, from a file that may have no annotations."""
        reader, source, labels = self._open()
        return self._restricted(reader.read_images(source, labels, Problems()))

    def for_model(self, categories: Categories | None) -> "Source":
        """The same labels, which need not list all the classes that the model has."""
        return replace(self, kinds=replace(self.kinds, model=categories))

    def _open(self) -> tuple[LabelFormat, "Source", LabelPath]:
        if self.iscrowd not in ("", *ISCROWD_MEANINGS):
            raise UserError(f'"iscrowd" marks "crowds" or "objects", and not "{self.iscrowd}".')
        if self.images and not self.images.is_dir():
            raise UserError(f"{self.images} is not a folder. Give the photographs' folder.")
        labels = LabelPath(self.labels)
        layout = layout_of(labels)
        source = self._chosen(layout.splits(self))
        if source.labels != self.labels:
            return source._open()
        assert isinstance(layout, LabelFormat)
        return layout, source, labels

    def _chosen(self, splits: dict[str, "Source"]) -> "Source":
        if not self.split:
            name = next((s for s in ("val", "test", "train") if s in splits), min(splits))
            if name != WHOLE:
                logger.info("Reading the %s split of %s.", name, self.labels)
            return splits[name]
        if (name := split_named_in(self.split) or self.split) not in splits:
            found = "is one set" if WHOLE in splits else f"has only {', '.join(splits)}"
            raise UserError(
                f'{self.labels} has no split "{self.split}": it {found}. '
                "Leave the split out, or name another."
            )
        return splits[name]

    def _restricted(self, dataset: Dataset) -> Dataset:
        if self.subset is None:
            return dataset
        wanted = set(map(name_key, filter(None, read_lines(self.subset))))
        records = [record for record in dataset.records if name_key(record["name"]) in wanted]
        if lacking := wanted - {name_key(record["name"]) for record in records}:
            raise UserError(
                f"{self.subset} lists {min(lacking)}, which {self.labels} lacks. Restore the "
                "image, or take it off the list."
            )
        return replace(dataset, records=records)


def find_splits(source: Source) -> dict[str, Source]:
    """By "train", "val" and "test", in that order; or by WHOLE, if the labels are one set."""
    labels = LabelPath(source.labels)
    # A JSON file is one set, and can take many seconds to parse.
    if labels.is_json and source.labels.exists():
        return {WHOLE: source}
    splits = layout_of(labels).splits(source)
    return {name: splits[name] for name in ("train", "val", "test", *splits) if name in splits}


def write_subset(path: Path, records: Iterable[Record]) -> None:
    """The images' names, one on each line."""
    write_text(path, "".join(sorted(f"{record['name']}\n" for record in records)))


def read_for_model(source: Source, categories: Categories) -> Dataset:
    """The labels with their photographs, in a model's classes. Classes that it lacks are void."""
    dataset = source.for_model(categories).read()
    require_photos(dataset, source)
    return with_classes(dataset, categories, str(source.labels), "the model", allow_more=True)


def require_photos(dataset: Dataset, source: Source) -> None:
    if dataset.records and dataset.images is None:
        raise UserError(
            f"The photographs of {source.labels}, such as {dataset.records[0]['name']}, are not "
            "found near it. Name their folder with --images, or with IMAGES beside LABELS."
        )


def read_panoptic(record: Record) -> Panoptic:
    panoptic = format_of(record).read_panoptic(record)
    if "height" in record:
        check_size(record.get("pan_seg_file_name", ""), panoptic.ids.shape[:2], record)
    if "labelled_as" in record:
        panoptic = _turned_like_labels(panoptic, record["labelled_as"])
    return panoptic.relabelled(record["class_map"]) if "class_map" in record else panoptic


def _turned_like_labels(prediction: Panoptic, truth: Record) -> Panoptic:
    """Predictions are upright, but labels may have been drawn on a photograph as it is stored."""
    orientation = stored_orientation(truth, prediction.ids.shape[:2])
    if orientation == 1:
        return prediction
    return Panoptic(turned_back(prediction.ids, orientation), prediction.segments)


def stored_orientation(truth: Record, predicted: Size) -> int:
    """The EXIF orientation that turns the labels into a prediction of this size; else 1."""
    size = truth["height"], truth["width"]
    if size == predicted or size != predicted[::-1] or not Path(truth["file_name"]).is_file():
        return 1
    with open_image(truth["file_name"]) as photo:
        orientation = orientation_of(photo)
        return orientation if orientation in SIDEWAYS and photo.size == size[::-1] else 1


def read_instances(record: Record, num_things: int) -> list[dict[str, Any]]:
    """The things as COCO annotations: uncut if the labels hold them so, else as they are seen."""
    if not has_uncut_masks(record):
        return visible_instances(read_panoptic(record), num_things)
    record = record.get("uncut", record)
    class_map = record.get("class_map", range(num_things))
    return [
        {**instance, "category_id": index}
        for instance in uncut_instances(record)
        if (index := class_map[instance["category_id"]]) is not None
    ]


def has_uncut_masks(record: Record) -> bool:
    return format_of(record.get("uncut", record)).has_uncut_masks


def read_uncut_patches(record: Record, truth: Panoptic, num_things: int) -> dict[int, Patch]:
    """Masks with their hidden parts, by their thing's place in `truth.segments`, from 1."""
    # It brings in SciPy's optimiser, which only training and calibration should wait for.
    from panoptic_comp.data.occlusion_pairs import match_masks

    size = record["height"], record["width"]
    things = [entry for entry in read_instances(record, num_things) if not entry["iscrowd"]]
    patches = [decode_patch(to_rle(entry["segmentation"], size)) for entry in things]
    positions = truth.positions(truth.ids)
    classes = [entry["category_id"] for entry in things]
    places = match_masks(truth, num_things, classes, [positions[w][mask] for w, mask in patches])
    return {place: patch for place, patch in zip(places.tolist(), patches, strict=True) if place}


def read_uncut_masks(record: Record, truth: Panoptic, num_things: int) -> dict[int, np.ndarray]:
    """`read_uncut_patches`, as (H, W) masks."""
    patches = read_uncut_patches(record, truth, num_things)
    size = record["height"], record["width"]
    return {place: patch.whole(size) for place, patch in patches.items()}


def read_labelled_photo(record: Record) -> np.ndarray:
    """(H, W, 3) RGB, turned the way that its labels are."""
    photo = read_photo(record["file_name"], (record["height"], record["width"]))
    check_size(record["file_name"], photo.shape[:2], record)
    return photo


def check_size(path: str, size: Size, record: Record) -> None:
    if size != (record["height"], record["width"]):
        raise UserError(
            f"{path} is {size[1]}x{size[0]}, but the labels list {record['name']} as "
            f"{record['width']}x{record['height']}. A photograph, its labels and its listed size "
            "must agree: export them again."
        )
