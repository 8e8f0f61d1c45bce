"""Finding a dataset's faults: all of them on request, and the cheap ones before training."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from panoptic_comp.data.cores import usable_cores
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.duplicates import group_copies
from panoptic_comp.data.images import SIDEWAYS, header_orientation, open_image
from panoptic_comp.data.labels import (
    Source,
    check_size,
    find_splits,
    has_uncut_masks,
    read_labelled_photo,
    read_panoptic,
    require_photos,
    with_classes,
)
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import Layer, shapes_of
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Panoptic, Segment

# Before training, about this many images are read whole, and the others' headers.
_READ_WHOLE = 500
# It bounds the memory of the threads that check large images.
_PIXELS_AT_ONCE = 160_000_000


@dataclass(frozen=True)
class Findings:
    problems: Problems
    sound: Dataset  # the images that have no fault
    counts: np.ndarray  # (classes, 3): images, segments, crowds


class Leak(NamedTuple):
    """The images of one split that have a copy in an earlier one."""

    split: str
    other: str
    total: int  # the images in `split`
    pairs: list[tuple[str, str]]  # each such image's name, and that of a copy


def check_splits(source: Source) -> dict[str, Findings]:
    """Each split's findings, or those of the one that `source` names."""
    splits = {source.split: source} if source.split else find_splits(source)
    found: dict[str, Findings] = {}
    for name, split in splits.items():
        if not found:
            found[name] = check_everything(split)
            continue
        first, categories = next((key, f.sound.categories) for key, f in found.items())
        problems = Problems(collect=True)
        found[name] = Findings(
            problems, Dataset(categories, []), np.zeros((len(categories), 3), int)
        )
        with problems.caught():
            found[name] = check_everything(split.for_model(categories))
        with found[name].problems.caught():
            with_classes(found[name].sound, categories, name, first, allow_more=True)
    return found


def check_everything(source: Source) -> Findings:
    problems = Problems(collect=True)
    dataset = source.read(problems)
    require_photos(dataset, source)
    counts = np.zeros((len(dataset.categories), 3), dtype=np.int64)
    sound = []
    largest = max((record["height"] * record["width"] for record in dataset.records), default=1)
    with ThreadPoolExecutor(min(usable_cores(), max(1, _PIXELS_AT_ONCE // largest))) as pool:
        checked = tqdm(
            pool.map(_check_image, dataset.records), "Checking", len(dataset.records), unit="image"
        )
        for record, (own, segments) in zip(dataset.records, checked, strict=True):
            problems.errors += own.errors
            problems.notes += own.notes
            counts[list({segment.category for segment in segments}), 0] += 1
            for segment in segments:
                counts[segment.category, 2 if segment.is_crowd else 1] += 1
            if not own.errors:
                sound.append(record)
    return Findings(problems, replace(dataset, records=sound), counts)


def _check_image(record: Record) -> tuple[Problems, Sequence[Segment]]:
    problems = Problems(collect=True)
    with problems.caught():
        _check_photo(record)
        _note_doubtful_rotation(record, problems)
    with problems.caught():
        panoptic = read_panoptic(record)
        _note_hidden_things(record, panoptic, problems)
        return problems, panoptic.segments
    return problems, ()


def _check_photo(record: Record) -> None:
    """A JPEG file is read to its end at an eighth of its size, which shows the same faults."""
    with open_image(record["file_name"]) as photo:
        if photo.format == "JPEG" and photo.size == (record["width"], record["height"]):
            photo.draft(photo.mode, (1, 1))
            photo.load()
            return
    read_labelled_photo(record)


def find_leaks(splits: Mapping[str, Dataset]) -> list[Leak]:
    """A model scores too well on the images of which it has seen a copy."""
    if len(splits) < 2:
        return []
    groups = iter(group_copies([r for dataset in splits.values() for r in dataset.records]))
    grouped = {
        name: [(next(groups), record["name"]) for record in dataset.records]
        for name, dataset in splits.items()
    }
    leaks = []
    for other, split in combinations(splits, 2):
        copies = dict(grouped[other])
        if pairs := [(name, copies[group]) for group, name in grouped[split] if group in copies]:
            leaks.append(Leak(split, other, len(grouped[split]), pairs))
    return leaks


def check_cheaply(records: Sequence[Record], show_progress: bool = True) -> None:
    """Raise the first fault that shows in a file's header, or in a sample of whole files."""
    every = max(1, len(records) // _READ_WHOLE)
    for index, record in enumerate(
        tqdm(records, "Checking", unit="image", disable=not show_progress)
    ):
        try:
            if index % every:
                _check_headers(record)
            else:
                _check_photo(record)
                read_panoptic(record)
        except UserError as error:
            raise UserError(f"{error}\n`panoptic-comp check` lists all such faults.") from error


def _check_headers(record: Record) -> None:
    size = record["width"], record["height"]
    with open_image(record["file_name"]) as photo:
        is_as_listed = photo.size == size
    if not is_as_listed:
        read_labelled_photo(record)  # It may be rotated.
    if path := record.get("pan_seg_file_name"):
        with open_image(path) as png:
            check_size(path, (png.height, png.width), record)


def _note_doubtful_rotation(record: Record, problems: Problems) -> None:
    with open_image(record["file_name"]) as photo:
        orientation = header_orientation(photo)
    is_square = record["height"] == record["width"]
    if orientation in (2, 3, 4) or (is_square and orientation in SIDEWAYS):
        problems.note(
            "It has an EXIF rotation, and the size does not tell which way it was labelled. The "
            "labels are taken as upright. If they are not, remove its EXIF orientation.",
            [record["name"]],
        )


def _note_hidden_things(record: Record, panoptic: Panoptic, problems: Problems) -> None:
    seen = {segment.id for segment in panoptic.segments}
    if has_uncut_masks(record) and any(
        shape.is_thing and shape.layer == Layer.THING and number not in seen
        for number, shape in enumerate(shapes_of(record), 1)
    ):
        problems.note(
            "An object is wholly covered by others, or lies outside the image, and is left out. "
            "Look for a duplicate annotation.",
            [record["name"]],
        )
