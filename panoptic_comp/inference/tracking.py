"""Keeping each segment's id from one frame of a video to the next.

Things are matched by the IoU of their boxes, as in Detectron2's `BBoxIOUTracker`. We cannot use
that class: the conda build has no `detectron2.tracking`, and exported models run without torch.
"""

from dataclasses import dataclass, replace

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.structures import VOID, Categories, Panoptic

# The least IoU that continues a track. A model wavers between like classes, such as car and truck,
# so a box that has hardly moved continues one of another class too.
_MIN_IOU, _MIN_IOU_OF_OTHER_CLASS = 0.2, 0.7


@dataclass
class _Track:
    id: int
    category: int
    box: np.ndarray  # x, y, width, height, where it was last seen
    velocity: np.ndarray  # of the box, in pixels a frame; its size is taken to stay
    age: int = 0  # frames since it was last seen


class Tracker:
    """Renumbers each frame of one video. Stuff has one id for each class; no id is used twice."""

    def __init__(self, categories: Categories, patience: int) -> None:
        """
        Args:
            patience: a thing keeps its id if it is hidden or missed for at most this many frames.
        """
        self.categories = categories
        self.patience = patience
        self._tracks: list[_Track] = []
        self._last_id = len(categories)

    def __call__(self, panoptic: Panoptic) -> Panoptic:
        classes, boxes = panoptic.classes(), panoptic.boxes().astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        things = classes < self.categories.num_things
        ids = classes + 1
        ids[things] = self._follow(boxes[things], classes[things])
        segments = zip(panoptic.segments, ids.tolist(), strict=True)
        return Panoptic(
            np.append(VOID, ids).astype(np.int32)[panoptic.positions(panoptic.ids)],
            tuple(replace(segment, id=id_) for segment, id_ in segments),
        )

    def live_ids(self) -> list[int]:
        """Those of the things that are in view, or may yet come back."""
        return [track.id for track in self._tracks]

    def _follow(self, boxes: np.ndarray, classes: np.ndarray) -> list[int]:
        self._tracks = [track for track in self._tracks if track.age <= self.patience]
        for track in self._tracks:
            track.age += 1
        matches = self._match(boxes, classes)
        ids = []
        for row, (box, category) in enumerate(zip(boxes, classes.tolist(), strict=True)):
            if seen := matches.get(row):
                shift = box[:2] - seen.box[:2] + (box[2:] - seen.box[2:]) / 2
                seen.velocity[:2] += (shift / seen.age - seen.velocity[:2]) / 2
                seen.category, seen.box, seen.age = category, box, 0
            else:
                self._last_id += 1
                seen = _Track(self._last_id, category, box, np.zeros(4))
                self._tracks.append(seen)
            ids.append(seen.id)
        return ids

    def _match(self, boxes: np.ndarray, classes: np.ndarray) -> dict[int, _Track]:
        """The track that each box continues, by the box's row."""
        tracks = self._tracks
        if not (tracks and len(boxes)):
            return {}
        still, moved = (
            coco_mask.iou(boxes, np.array(places), [False] * len(tracks))
            for places in (
                [track.box for track in tracks],
                [track.box + track.age * track.velocity for track in tracks],
            )
        )
        # A hidden thing may have stopped, but more likely went on as it was going.
        iou = np.maximum(moved, still / 2)
        is_same_class = classes[:, None] == [track.category for track in tracks]
        iou[iou < np.where(is_same_class, _MIN_IOU, _MIN_IOU_OF_OTHER_CLASS)] = 0
        matches = {}
        while iou.any():
            row, column = divmod(int(iou.argmax()), len(tracks))
            matches[row] = tracks[column]
            iou[row] = iou[:, column] = 0
        return matches
