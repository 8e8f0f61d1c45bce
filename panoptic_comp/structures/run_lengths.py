"""An id map as runs of equal pixels. There are far fewer runs than pixels, so this is quick."""

import numpy as np


def row_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's value, flat start and length. No run goes on into the next row."""
    values = np.ascontiguousarray(values)
    is_start = np.ones(values.shape, dtype=bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=is_start[..., 1:])
    starts = np.flatnonzero(is_start)
    return values.ravel()[starts], starts, np.diff(starts, append=values.size)


def boxes_of_runs(
    places: np.ndarray, starts: np.ndarray, lengths: np.ndarray, width: int, count: int
) -> np.ndarray:
    """(count, 4) x0, y0, x1, y1 around the places 1 to `count`; zeros for one that has no run."""
    places = np.where((places > 0) & (places <= count), places, 0).astype(np.intp)
    rows, columns = np.divmod(starts, width)
    boxes = np.zeros((4, count + 1), dtype=np.int64)
    boxes[:2, places] = np.iinfo(np.int64).max
    np.minimum.at(boxes[0], places, columns)
    np.minimum.at(boxes[1], places, rows)
    np.maximum.at(boxes[2], places, columns + lengths)
    np.maximum.at(boxes[3], places, rows + 1)
    return np.ascontiguousarray(boxes.T[1:])
