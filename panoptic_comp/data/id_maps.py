"""Boxes, areas and COCO annotations from an id map, by its runs of equal pixels."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.outlines import as_text, rle_of_runs
from panoptic_comp.structures import Panoptic


def row_runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's value, flat start and length. No run goes on into the next row."""
    flat = values.ravel()
    is_start = np.empty(len(flat), dtype=bool)
    np.not_equal(flat[1:], flat[:-1], out=is_start[1:])
    is_start[:: values.shape[1]] = True
    starts = np.flatnonzero(is_start)
    return flat[starts], starts, np.diff(starts, append=len(flat))


def tight_boxes(positions: np.ndarray, count: int) -> np.ndarray:
    """(count, 4) x0, y0, x1, y1 around the values 1 to `count`; zeros for one that is absent."""
    return boxes_and_areas(positions, count)[0]


def boxes_and_areas(positions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `tight_boxes`, and (count,) areas."""
    values, starts, lengths = row_runs(positions)
    is_wanted = (values > 0) & (values <= count)
    rows, lengths = values[is_wanted].astype(np.intp) - 1, lengths[is_wanted]
    ys, xs = np.divmod(starts[is_wanted], positions.shape[1])
    corners = np.zeros((4, count), dtype=np.int64)
    corners[:2] = max(positions.shape)
    np.minimum.at(corners[0], rows, xs)
    np.minimum.at(corners[1], rows, ys)
    np.maximum.at(corners[2], rows, xs + lengths)
    np.maximum.at(corners[3], rows, ys + 1)
    areas = np.bincount(rows, lengths, count).astype(np.int64)
    return np.ascontiguousarray((corners * (areas > 0)).T), areas


def coco_annotation(mask: np.ndarray, category: int) -> dict[str, Any]:
    """An (H, W) mask as a COCO annotation, with the box around its pixels."""
    return rle_annotation(coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8)), category)


def rle_annotation(rle: Any, category: int) -> dict[str, Any]:
    return {
        "category_id": category,
        "bbox": coco_mask.toBbox(rle).tolist(),
        "area": int(coco_mask.area(rle)),
        "segmentation": as_text(rle),
    }


def visible_rles(panoptic: Panoptic, ids: list[int]) -> list[Any]:
    """pycocotools' run lengths of the segments with these ids."""
    if not ids:
        return []
    values, starts, lengths = row_runs(panoptic.ids.T)
    order = np.argsort(values, kind="stable")
    firsts, lasts = (np.searchsorted(values[order], ids, side) for side in ("left", "right"))
    size = panoptic.ids.shape[0], panoptic.ids.shape[1]
    runs = (order[first:last] for first, last in zip(firsts, lasts, strict=True))
    return [rle_of_runs(starts[own], starts[own] + lengths[own], size) for own in runs]


def visible_instances(panoptic: Panoptic, num_things: int) -> list[dict[str, Any]]:
    """The things as COCO annotations, with model indices for classes."""
    things = [segment for segment in panoptic.segments if segment.category < num_things]
    rles = visible_rles(panoptic, [segment.id for segment in things])
    return [
        {
            **rle_annotation(rle, segment.category),
            "iscrowd": int(segment.is_crowd),
            **({} if segment.score is None else {"score": segment.score}),
        }
        for segment, rle in zip(things, rles, strict=True)
    ]
