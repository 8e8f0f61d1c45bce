"""Occlusion on demand: things from another training image, pasted partly over this one's.

Shapes: (H, W) pixels of the network's input. A place is a segment's position, counted from 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.id_maps import boxes_and_areas
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic
from panoptic_comp.data.shared_records import SharedRecords
from panoptic_comp.structures import Segment

# Smaller things are neither pasted nor aimed at. In pixels.
_MIN_AREA = 400
# A thing that fills less of its box is mostly hidden, and would be pasted as scraps.
_MIN_FILL = 0.3
# The pasted thing's side, as a share of the side of the one that it hides.
_SIZES = 0.5, 1.1
_MAX_ENLARGEMENT = 1.5
# The least share of the target that is covered, and the least of every thing that stays in view.
_MIN_COVERED, _MIN_VISIBLE = 0.1, 0.4
_TRIES = 10

Donors = Sequence[Record] | SharedRecords


@dataclass
class TrainingImage:
    """A training image with its labels."""

    pixels: np.ndarray  # (H, W, 3)
    places: np.ndarray  # (H, W), 0 for void
    segments: list[Segment]
    # By place, the (H, W) masks of the pasted things and of those they hide, before any was hidden.
    whole_masks: dict[int, np.ndarray] = field(default_factory=dict)


class _Donor(NamedTuple):
    pixels: np.ndarray  # (h, w, 3)
    mask: np.ndarray  # (h, w) bool
    category: int


@dataclass(frozen=True)
class CopyPaste:
    records: Donors
    num_things: int
    probability: float = 0.5
    max_things: int = 3
    image_format: str = "RGB"

    def __call__(self, image: TrainingImage) -> None:
        """Changes the image and its labels in place."""
        if np.random.random() >= self.probability:
            return
        is_thing = np.array([False, *map(self._is_thing, image.segments)])
        areas = np.append(0, boxes_and_areas(image.places, len(image.segments))[1]) * is_thing
        targets = np.random.permutation(np.flatnonzero(areas >= _MIN_AREA))[: self.max_things]
        for target, donor in zip(targets.tolist(), self._donors(), strict=False):
            if pasted := _paste(image, donor, target, areas):
                areas = np.append(areas, pasted)

    def _is_thing(self, segment: Segment) -> bool:
        return segment.category < self.num_things and not segment.is_crowd

    def _donors(self) -> Iterator[_Donor]:
        """Images are read only as they are needed."""
        for index in np.random.randint(len(self.records), size=self.max_things).tolist():
            record = self.records[index]
            labels = read_panoptic(record)
            boxes, areas = boxes_and_areas(labels.positions(labels.ids), len(labels.segments))
            photo = None
            for row in np.random.permutation(len(boxes)).tolist():
                (x0, y0, x1, y1), segment = boxes[row], labels.segments[row]
                least = max(_MIN_AREA, _MIN_FILL * (x1 - x0) * (y1 - y0))
                if self._is_thing(segment) and areas[row] >= least:
                    photo = read_labelled_photo(record) if photo is None else photo
                    pixels = photo[y0:y1, x0:x1]
                    if self.image_format == "BGR":
                        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
                    yield _Donor(pixels, labels.ids[y0:y1, x0:x1] == segment.id, segment.category)


def _paste(image: TrainingImage, donor: _Donor, target: int, areas: np.ndarray) -> int:
    """The area pasted: 0 if no position hides enough of `target`, and not too much of any thing.

    Args:
        areas: by place, each thing's before any was hidden; 0 for what is no thing.
    """
    scale = np.random.uniform(*_SIZES) * np.sqrt(areas[target] / np.count_nonzero(donor.mask))
    donor = _scaled(donor, min(scale, _MAX_ENLARGEMENT))
    boxes, visible = boxes_and_areas(image.places, len(areas) - 1)
    x0, y0, x1, y1 = boxes[target - 1]
    area = np.count_nonzero(donor.mask)
    height, width = donor.mask.shape
    for _ in range(_TRIES):
        top = np.random.randint(y0 - height, y1)
        left = np.random.randint(x0 - width, x1)
        window = np.s_[max(top, 0) : top + height, max(left, 0) : left + width]
        beneath = image.places[window]
        own = np.s_[max(-top, 0) :, max(-left, 0) :]
        mask = donor.mask[own][: beneath.shape[0], : beneath.shape[1]]
        if 2 * np.count_nonzero(mask) <= area:
            continue  # It would lie mostly outside the image.
        hidden = np.bincount(beneath[mask], minlength=len(areas))
        if hidden[target] < _MIN_COVERED * areas[target]:
            continue
        if (visible - hidden[1:] < _MIN_VISIBLE * areas[1:]).any():
            continue
        for place in np.flatnonzero(hidden * areas).tolist():
            if place not in image.whole_masks:
                image.whole_masks[place] = image.places == place
        place = len(image.segments) + 1
        image.segments.append(Segment(place, donor.category))
        np.copyto(beneath, place, where=mask)
        pixels = donor.pixels[own][: mask.shape[0], : mask.shape[1]]
        for channel in range(3):  # The image's memory holds one channel after another.
            np.copyto(image.pixels[window][..., channel], pixels[..., channel], where=mask)
        image.whole_masks[place] = image.places == place
        return int(np.count_nonzero(mask))
    return 0


def _scaled(donor: _Donor, scale: float) -> _Donor:
    size = [max(1, round(scale * length)) for length in donor.mask.shape[::-1]]
    smooth = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(np.ascontiguousarray(donor.pixels), size, interpolation=smooth)
    mask = cv2.resize(donor.mask.astype(np.float32), size, interpolation=smooth) >= 0.5
    return _Donor(pixels, mask, donor.category)
