"""An id map with its segments, for ground truth and predictions alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.structures.run_lengths import boxes_of_runs, row_runs

Size = tuple[int, int]  # height, width

VOID = 0  # Pixels in no segment have this id.


@dataclass(frozen=True)
class Segment:
    id: int
    category: int  # a model index
    is_crowd: bool = False
    score: float | None = None
    # A predicted thing came from this row of its Evidence.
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
        places, _, lengths = self._runs(ids)
        return places.repeat(lengths).reshape(ids.shape)

    def areas(self) -> np.ndarray:
        """Each segment's number of pixels."""
        places, _, lengths = self._runs(self.ids)
        return np.bincount(places, lengths, len(self.segments) + 1)[1:].astype(np.int64)

    def boxes(self) -> np.ndarray:
        """(N, 4) x0, y0, x1, y1 around each segment's pixels; zeros for one that has none."""
        return boxes_of_runs(*self._runs(self.ids), self.ids.shape[1], len(self.segments))

    def relabelled(self, new_index: Sequence[int | None]) -> "Panoptic":
        """With each class index looked up in `new_index`. A class that gets None becomes void."""
        segments, lost = [], []
        for segment in self.segments:
            if (index := new_index[segment.category]) is None:
                lost.append(segment.id)
            else:
                segments.append(replace(segment, category=index))
        ids = np.where(np.isin(self.ids, lost), VOID, self.ids) if lost else self.ids
        return Panoptic(ids, tuple(segments))

    def _runs(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `row_runs`, with positions in place of ids."""
        values, starts, lengths = row_runs(ids)
        known = np.array([VOID, *(segment.id for segment in self.segments)], dtype=np.int32)
        order = np.argsort(known).astype(np.int32)
        places = order.take(np.searchsorted(known[order], values), mode="clip")
        if len(strays := values[known[places] != values]):
            raise UserError(
                f"The map has the id {strays[0]}, which is not among its segments. "
                f"Add that segment, or give its pixels the id {VOID} for void."
            )
        return places, starts, lengths
