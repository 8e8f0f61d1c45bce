"""The `segmentation` of a COCO annotation: polygons or run lengths, as tools really write them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.errors import UserError
from panoptic_comp.structures import Size

# Flat lists of x and y, or compressed run lengths.
Outline = list[list[float]] | dict[str, Any]

# pycocotools allocates memory for every pixel of a polygon's edges, wherever they lie.
_MAX_COORDINATE = 1e6


def read_outline(annotation: Mapping[str, Any], size: Size, where: str) -> Outline | None:
    """A form that pycocotools reads safely; None if the annotation encloses nothing."""
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        return _run_lengths(outline, size, where)
    return _polygons(outline, float(annotation.get("area") or 0)) or None


def to_rle(outline: Outline, size: Size) -> Any:
    if isinstance(outline, dict):
        return {**outline, "counts": outline["counts"].encode()}
    return coco_mask.merge(coco_mask.frPyObjects(outline, *size))


def _polygons(outline: list[Any], area: float) -> list[list[float]]:
    if all(not isinstance(part, list) or np.size(part) == 2 for part in outline):
        outline = [outline]  # one polygon, without the list around it
    polygons = []
    for part in outline:
        points = np.asarray(part, dtype=np.float64).reshape(-1, 2)
        if not (np.abs(points) < _MAX_COORDINATE).all():
            raise ValueError("a polygon has a coordinate that is no pixel position")
        if len(points) == 2:
            # labelme writes both rectangles and lines as two points; the area tells them apart.
            (x0, y0), (x1, y1) = points
            if 2 * area >= abs((x1 - x0) * (y1 - y0)):
                points = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
        if len(points) > 2:
            polygons.append(points.ravel().tolist())
    return polygons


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
    compressed = coco_mask.frPyObjects({"size": size, "counts": runs.tolist()}, *size)
    return {"size": [height, width], "counts": compressed["counts"].decode()}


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
