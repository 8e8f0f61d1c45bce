"""Boxes, areas and COCO annotations from an id map, by its runs of equal pixels."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.data.outlines import as_text, rle_of_runs
from panoptic_comp.structures import Panoptic
from panoptic_comp.structures.run_lengths import boxes_of_runs, row_runs


def tight_boxes(positions: np.ndarray, count: int) -> np.ndarray:
    """(count, 4) x0, y0, x1, y1 around the values 1 to `count`; zeros for one that is absent."""
    return boxes_of_runs(*row_runs(positions), positions.shape[1], count)


def boxes_and_areas(positions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `tight_boxes`, and (count,) areas."""
    values, starts, lengths = row_runs(positions)
    areas = np.bincount(values, lengths, count + 1)[1 : count + 1].astype(np.int64)
    return boxes_of_runs(values, starts, lengths, positions.shape[1], count), areas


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
    firsts, lasts = values[order].searchsorted(ids), values[order].searchsorted(ids, "right")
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
