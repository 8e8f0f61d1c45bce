"""Finding a dataset's faults: all of them on request, and the cheap ones before training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.images import SIDEWAYS, open_image, orientation_of
from panoptic_comp.data.labels import (
    Source,
    check_size,
    has_uncut_masks,
    read_labelled_photo,
    read_panoptic,
    require_photos,
)
from panoptic_comp.data.problems import Problems
from panoptic_comp.data.shapes import Layer, shapes_of
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Panoptic

# Before training, about this many images are read whole. Of the others, only the headers.
_READ_WHOLE = 500


@dataclass(frozen=True)
class Findings:
    problems: Problems
    sound: Dataset  # the images that have no fault
    counts: np.ndarray  # (classes, 3): images, segments, crowds


def check_everything(source: Source) -> Findings:
    problems = Problems(collect=True)
    dataset = source.read(problems)
    require_photos(dataset, source)
    counts = np.zeros((len(dataset.categories), 3), dtype=np.int64)
    sound = []
    for record in tqdm(dataset.records, "Checking", unit="image"):
        faults = len(problems.errors)
        with problems.caught():
            read_labelled_photo(record)
            _note_doubtful_rotation(record, problems)
        with problems.caught():
            panoptic = read_panoptic(record)
            _note_hidden_things(record, panoptic, problems)
            counts[list({segment.category for segment in panoptic.segments}), 0] += 1
            for segment in panoptic.segments:
                counts[segment.category, 2 if segment.is_crowd else 1] += 1
        if len(problems.errors) == faults:
            sound.append(record)
    return Findings(problems, Dataset(dataset.categories, sound), counts)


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
                read_labelled_photo(record)
                read_panoptic(record)
        except UserError as error:
            raise UserError(f"{error}\n`panoptic-comp check` lists all such faults.") from error


def _check_headers(record: Record) -> None:
    size = record["width"], record["height"]
    with open_image(record["file_name"]) as photo:
        is_as_listed = photo.size == size
    if not is_as_listed:
        read_labelled_photo(record)  # it may be rotated
    if path := record.get("pan_seg_file_name"):
        with open_image(path) as png:
            check_size(path, (png.height, png.width), record)


def _note_doubtful_rotation(record: Record, problems: Problems) -> None:
    with open_image(record["file_name"]) as photo:
        orientation = orientation_of(photo)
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
