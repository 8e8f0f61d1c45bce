"""The `segmentation` of a COCO annotation: polygons or run lengths, as tools really write them."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.errors import UserError
from panoptic_comp.structures import Size

# Flat sequences of x and y, or compressed run lengths.
Outline = list[Sequence[float]] | dict[str, Any]

# pycocotools allocates memory for every pixel of a polygon's edges, wherever they lie.
_MAX_COORDINATE = 1e6
_CIRCLE_CORNERS = 96


class Patch(NamedTuple):
    """A mask inside its own box, so that a small object costs little in a large image."""

    window: tuple[slice, slice]
    mask: np.ndarray  # (h, w) bool

    def whole(self, size: Size) -> np.ndarray:
        """(H, W) bool."""
        mask = np.zeros(size, dtype=bool)
        mask[self.window] = self.mask
        return mask


def read_outline(
    annotation: Mapping[str, Any], size: Size, where: str, key: str = "segmentation"
) -> Outline | None:
    """A form that pycocotools reads safely; None if the annotation encloses nothing."""
    outline = annotation.get(key) or []
    if isinstance(outline, dict):
        return _run_lengths(outline, size, where)
    if not isinstance(outline, list):
        raise TypeError(f'"{key}" is neither polygons nor run lengths')
    if all(_is_number_or_point(part) for part in outline):
        outline = [outline]  # It is one polygon, without the list around it.
    parts = [polygon_of(part) for part in outline]
    polygons = [part for part in parts if len(part) > 4]
    if pairs := [part for part in parts if len(part) == 4]:
        return _with_two_point_shapes(polygons, pairs, annotation, size) or None
    return polygons or None


def polygon_of(points: Any) -> Sequence[float]:
    """Points, flat or in pairs, as flat coordinates that are safe to draw."""
    if not isinstance(points, array):
        points = array("d", np.asarray(points, dtype=np.float64).tobytes())
    if len(points) % 2:
        raise ValueError("a polygon has an odd number of coordinates")
    if len(points) and not np.abs(np.frombuffer(points)).max() < _MAX_COORDINATE:
        raise ValueError("a polygon has a coordinate that is no pixel position")
    return points


def rectangle(x0: float, y0: float, x1: float, y1: float) -> Sequence[float]:
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def circle(x: float, y: float, rim_x: float, rim_y: float) -> Sequence[float]:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
    offsets = np.hypot(rim_x - x, rim_y - y) * np.stack([np.cos(angles), np.sin(angles)], 1)
    return polygon_of(offsets + np.array([x, y]))


def to_rle(outline: Outline, size: Size) -> Any:
    if isinstance(outline, dict):
        return {**outline, "counts": outline["counts"].encode()}
    parts = coco_mask.frPyObjects([list(polygon) for polygon in outline], *size)
    return parts[0] if len(parts) == 1 else coco_mask.merge(parts)


def as_text(rle: Mapping[str, Any]) -> dict[str, Any]:
    """pycocotools' run lengths, as JSON holds them."""
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def rle_of_runs(starts: np.ndarray, ends: np.ndarray, size: Size) -> Any:
    """From the sorted runs that a mask covers, in column-major positions."""
    joins = np.flatnonzero(starts[1:] == ends[:-1])
    starts, ends = np.delete(starts, joins + 1), np.delete(ends, joins)
    counts = np.diff(np.stack([starts, ends], 1).ravel(), prepend=0, append=size[0] * size[1])
    counts = counts if counts[-1] else counts[:-1]
    return coco_mask.frPyObjects({"size": size, "counts": counts.tolist()}, *size)


def encode_patch(mask: np.ndarray, top: int, left: int, size: Size) -> Any:
    """Run lengths of a mask whose corner is at `top` and `left`; it may reach outside the image."""
    mask = mask[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    columns, rows = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    edges = (columns + max(left, 0)) * size[0] + rows + max(top, 0)
    return rle_of_runs(edges[::2], edges[1::2], size)


def decode_patch(rle: Mapping[str, Any]) -> Patch:
    """`rle` is what `to_rle` gives. The time grows with the box, and not with the image."""
    edges = _decompress(rle["counts"].decode()).cumsum()
    starts, ends = edges[: len(edges) // 2 * 2].reshape(-1, 2).T
    is_run = ends > starts
    if not is_run.any():
        return Patch(np.s_[:0, :0], np.zeros((0, 0), dtype=bool))
    # These are the first and the last pixel of each run.
    xs, ys = np.divmod(np.stack([starts[is_run], ends[is_run] - 1], 1), rle["size"][0])
    x0, x1 = int(xs[0, 0]), int(xs[-1, 1]) + 1
    wraps = (xs[:, 0] != xs[:, 1]).any()
    y0, y1 = (0, rle["size"][0]) if wraps else (int(ys.min()), int(ys.max()) + 1)
    inside = (xs - x0) * (y1 - y0) + ys - y0
    inside[:, 1] += 1
    lengths = np.diff(np.concatenate([[0], inside.ravel(), [(x1 - x0) * (y1 - y0)]]))
    mask = (np.arange(len(lengths)) % 2 == 1).repeat(lengths)
    return Patch(np.s_[y0:y1, x0:x1], mask.reshape(x1 - x0, y1 - y0).T)


def _is_number_or_point(part: Any) -> bool:
    if not isinstance(part, list | array):
        return True
    return len(part) == 2 and not isinstance(part[0], list)


def _with_two_point_shapes(
    polygons: list[Sequence[float]],
    pairs: list[Sequence[float]],
    annotation: Mapping[str, Any],
    size: Size,
) -> list[Sequence[float]]:
    """labelme writes rectangles, circles and lines as two points. The area and box tell which.

    A line encloses nothing, and is left out.
    """
    area, box = float(annotation.get("area") or 0), np.array(annotation.get("bbox") or [], float)
    if not area and len(box) != 4:
        return polygons

    def misfit(outline: list[Sequence[float]]) -> float:
        rle = to_rle(outline, size)
        error = abs(float(coco_mask.area(rle)) ** 0.5 - area**0.5) if area else 0.0
        return error + (np.abs(coco_mask.toBbox(rle) - box).mean() if len(box) == 4 else 0.0)

    def readings(pair: Sequence[float]) -> list[tuple[Sequence[float], bool]]:
        """Each shape, and whether it is kept. A line's box stands in for it in the fit."""
        x0, y0, x1, y1 = pair
        is_line = x0 == x1 or y0 == y1 or 0 < 2 * area < abs((x1 - x0) * (y1 - y0))
        return [(rectangle(*pair), not is_line), (circle(*pair), True)]

    options = list(map(readings, pairs))
    # Of many pairs, all are taken to be of one kind.
    choices = product(*options) if len(pairs) <= 4 else zip(*options, strict=True)
    best = min(choices, key=lambda choice: misfit(polygons + [shape for shape, _ in choice]))
    return polygons + [shape for shape, is_kept in best if is_kept]


def _run_lengths(rle: Mapping[str, Any], size: Size, where: str) -> dict[str, Any]:
    height, width = (int(length) for length in rle["size"])
    if (height, width) != size:
        raise UserError(
            f"{where}: a mask is {width}x{height}, but the image is listed as "
            f"{size[1]}x{size[0]}. Export the masks at the image's size."
        )
    counts = rle["counts"]
    runs = _decompress(counts) if isinstance(counts, str) else np.array(counts, dtype=np.int64)
    # pycocotools would read stray memory, or never finish comparing such a mask.
    if runs.sum() != height * width or runs.min() < 0:
        raise UserError(
            f"{where}: a mask's run lengths do not add up to {width}x{height}. Export it again."
        )
    return as_text(coco_mask.frPyObjects({"size": size, "counts": runs.tolist()}, *size))


def _decompress(counts: str) -> np.ndarray:
    """Characters from "0" hold five bits and a flag to go on. A number's top bit is its sign."""
    codes = np.frombuffer(counts.encode(), dtype=np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends):
        return ends
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    places = np.arange(ends[-1] + 1) - np.repeat(starts, lengths)
    runs = np.add.reduceat((codes[: len(places)] & 31) << 5 * places, starts)
    runs -= (codes[ends] >> 4 & 1) << 5 * lengths
    # From the fourth on, a number is the change from the run before last.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
