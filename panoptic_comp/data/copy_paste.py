"""Occlusion on demand: things from another training image, pasted partly over this one's.

Shapes: (H, W) pixels of the network's input. A place is a segment's position, counted from 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.id_maps import tight_boxes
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

    image: np.ndarray  # (H, W, 3)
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

    def __call__(self, scene: TrainingImage) -> None:
        """Changes the scene in place."""
        if np.random.random() >= self.probability:
            return
        is_thing = np.array([False, *map(self._is_thing, scene.segments)])
        areas = np.bincount(scene.places.ravel(), minlength=len(is_thing)) * is_thing
        targets = np.random.permutation(np.flatnonzero(areas >= _MIN_AREA))[: self.max_things]
        for target, donor in zip(targets.tolist(), self._donors(), strict=False):
            if pasted := _paste(scene, donor, target, areas):
                areas = np.append(areas, pasted)

    def _is_thing(self, segment: Segment) -> bool:
        return segment.category < self.num_things and not segment.is_crowd

    def _donors(self) -> Iterator[_Donor]:
        """Images are read only as they are needed."""
        for index in np.random.randint(len(self.records), size=self.max_things).tolist():
            record = self.records[index]
            labels, photo = read_panoptic(record), read_labelled_photo(record)
            photo = photo[..., ::-1] if self.image_format == "BGR" else photo
            places = labels.positions(labels.ids)
            boxes = tight_boxes(places, len(labels.segments))
            for row in np.random.permutation(len(boxes)).tolist():
                x0, y0, x1, y1 = boxes[row]
                mask, segment = places[y0:y1, x0:x1] == row + 1, labels.segments[row]
                if self._is_thing(segment) and mask.sum() >= max(_MIN_AREA, _MIN_FILL * mask.size):
                    yield _Donor(photo[y0:y1, x0:x1], mask, segment.category)


def _paste(scene: TrainingImage, donor: _Donor, target: int, areas: np.ndarray) -> int:
    """The area pasted: 0 if no position hides enough of `target`, and not too much of any thing.

    Args:
        areas: by place, each thing's before any was hidden; 0 for what is no thing.
    """
    scale = np.random.uniform(*_SIZES) * np.sqrt(areas[target] / donor.mask.sum())
    donor = _scaled(donor, min(scale, _MAX_ENLARGEMENT))
    visible = np.bincount(scene.places.ravel(), minlength=len(areas))
    ys, xs = np.nonzero(scene.places == target)
    height, width = donor.mask.shape
    for _ in range(_TRIES):
        top = np.random.randint(ys.min() - height, ys.max() + 1)
        left = np.random.randint(xs.min() - width, xs.max() + 1)
        window = np.s_[max(top, 0) : top + height, max(left, 0) : left + width]
        beneath = scene.places[window]
        own = np.s_[max(-top, 0) :, max(-left, 0) :]
        mask = donor.mask[own][: beneath.shape[0], : beneath.shape[1]]
        if 2 * mask.sum() <= donor.mask.sum():
            continue  # mostly outside the image
        hidden = np.bincount(beneath[mask], minlength=len(areas))
        if hidden[target] < _MIN_COVERED * areas[target]:
            continue
        if (visible - hidden < _MIN_VISIBLE * areas).any():
            continue
        for place in np.flatnonzero(hidden * areas).tolist():
            scene.whole_masks.setdefault(place, scene.places == place)
        place = len(scene.segments) + 1
        scene.segments.append(Segment(place, donor.category))
        beneath[mask] = place
        scene.image[window][mask] = donor.pixels[own][: mask.shape[0], : mask.shape[1]][mask]
        scene.whole_masks[place] = scene.places == place
        return int(mask.sum())
    return 0


def _scaled(donor: _Donor, scale: float) -> _Donor:
    size = [max(1, round(scale * length)) for length in donor.mask.shape[::-1]]
    smooth = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(np.ascontiguousarray(donor.pixels), size, interpolation=smooth)
    mask = cv2.resize(donor.mask.astype(np.float32), size, interpolation=smooth) >= 0.5
    return _Donor(pixels, mask, donor.category)
