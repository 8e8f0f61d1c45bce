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
        known = np.array([VOID, *(segment.id for segment in self.segments)], dtype=np.int32)
        order = np.argsort(known).astype(np.int32)
        # Looked up once for each run of equal pixels.
        flat = ids.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        found = order[np.searchsorted(known[order], flat[starts])]
        return found.repeat(np.diff(starts, append=len(flat))).reshape(ids.shape)

    def relabelled(self, new_index: Sequence[int]) -> "Panoptic":
        """The same segments, with each class index looked up in `new_index`."""
        return Panoptic(
            self.ids, tuple(replace(s, category=new_index[s.category]) for s in self.segments)
        )
