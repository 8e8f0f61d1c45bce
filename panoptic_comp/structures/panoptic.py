"""An id map with its segments, for ground truth and predictions alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

Size = tuple[int, int]  # height, width

VOID = 0  # the id of pixels in no segment


@dataclass(frozen=True)
class Segment:
    id: int
    category: int  # a model index
    is_crowd: bool = False
    score: float | None = None
    # A predicted thing's row in its Evidence.
    detection: int | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Panoptic:
    """Ground truth or a prediction. Every id but VOID has one segment, and the other way round."""

    ids: np.ndarray  # (H, W) int32
    segments: tuple[Segment, ...]

    def classes(self) -> np.ndarray:
        """Each segment's class."""
        return np.array([segment.category for segment in self.segments], dtype=np.int64)

    def positions(self, ids: np.ndarray) -> np.ndarray:
        """Each id's place in `segments`, counted from 1; 0 for VOID."""
        _, lengths, places = self._runs(ids)
        return places.repeat(lengths).reshape(ids.shape)

    def areas(self) -> np.ndarray:
        """Each segment's number of pixels."""
        _, lengths, places = self._runs(self.ids)
        return np.bincount(places, lengths, len(self.segments) + 1)[1:].astype(np.int64)

    def boxes(self) -> np.ndarray:
        """(N, 4) x0, y0, x1, y1 around each segment's pixels; zeros for one that has none."""
        starts, lengths, places = self._runs(self.ids)
        rows, columns = np.divmod(starts, self.ids.shape[1])
        boxes = np.zeros((4, len(self.segments) + 1), dtype=np.int64)
        boxes[:2, places] = max(self.ids.shape)
        np.minimum.at(boxes[0], places, columns)
        np.minimum.at(boxes[1], places, rows)
        np.maximum.at(boxes[2], places, columns + lengths)
        np.maximum.at(boxes[3], places, rows + 1)
        return boxes.T[1:]

    def relabelled(self, new_index: Sequence[int]) -> "Panoptic":
        """The same segments, with each class index looked up in `new_index`."""
        return Panoptic(
            self.ids, tuple(replace(s, category=new_index[s.category]) for s in self.segments)
        )

    def _runs(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The flat start, length and position of each run of equal ids within a row.

        A map has far fewer runs than pixels, so work done on the runs is quick.
        """
        is_start = np.ones(ids.shape, dtype=bool)
        np.not_equal(ids[..., 1:], ids[..., :-1], out=is_start[..., 1:])
        starts = np.flatnonzero(is_start)
        known = np.array([VOID, *(segment.id for segment in self.segments)], dtype=np.int32)
        order = np.argsort(known).astype(np.int32)
        places = order[np.searchsorted(known[order], ids.ravel()[starts])]
        return starts, np.diff(starts, append=ids.size), places
