"""COCO's box and mask AP, through pycocotools."""

import contextlib
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from panoptic_comp.data.dataset import Dataset
from panoptic_comp.data.masks import coco_annotation
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.fusion.instances import pasted_instances
from panoptic_comp.structures import Categories, Evidence

# COCO annotations with model indices for classes, by image id as text.
ByImage = Mapping[str, list[dict[str, Any]]]


def detections_of(evidence: Evidence) -> list[dict[str, Any]]:
    """As COCO results. One mask is pasted at a time, so large images take little memory."""
    results = []
    for row in range(len(evidence.scores)):
        found = pasted_instances(evidence.select(slice(row, row + 1)), evidence.original_size)
        if len(found):
            x0, y0, x1, y1 = found.pred_boxes.tensor[0].tolist()
            result = coco_annotation(found.pred_masks[0].cpu().numpy(), int(found.pred_classes))
            results.append(
                result | {"bbox": [x0, y0, x1 - x0, y1 - y0], "score": float(found.scores)}
            )
    return results


def read_instances(path: Path, truth: Dataset) -> ByImage:
    """The annotations of `truth`'s images in a COCO instances file. Classes are matched by name."""
    content = read_json(path)
    by_image: dict[str, list[dict[str, Any]]] = {str(r["image_id"]): [] for r in truth.records}
    try:
        own = Categories.from_coco({**entry, "isthing": 1} for entry in content["categories"])
        index_of_id = dict(zip(own.ids, own.indices_in(truth.categories), strict=True))
        absent = by_image.keys() - {str(image["id"]) for image in content["images"]}
        for entry in content["annotations"]:
            index = index_of_id[entry["category_id"]]
            if index is not None and str(entry["image_id"]) in by_image:
                fields = {key: entry[key] for key in ("segmentation", "bbox", "area")}
                fields |= {"category_id": index, "iscrowd": entry.get("iscrowd", 0)}
                by_image[str(entry["image_id"])].append(fields)
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not a COCO instances file: {error!r}.") from error
    unnamed = set(range(truth.categories.num_things)) - set(index_of_id.values())
    if absent or unnamed:
        lack = f"image {min(absent)}" if absent else f'"{truth.categories.names[min(unnamed)]}"'
        raise UserError(f"{path} lacks {lack}. Give the instances file of the same dataset.")
    return by_image


def average_precision(
    truth: Dataset, instances: ByImage, detections: ByImage
) -> dict[str, float | None]:
    """AP over IoUs 0.5 to 0.95, and at 0.5, in percent; None if there are no true things."""
    scores: dict[str, float | None] = {}
    # pycocotools prints its progress and its tables.
    with contextlib.redirect_stdout(io.StringIO()):
        for kind, iou_type in (("box", "bbox"), ("mask", "segm")):
            evaluation = COCOeval(_index(truth, instances), _index(truth, detections), iou_type)
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            for name, value in zip(("AP", "AP50"), evaluation.stats, strict=False):
                scores[f"{kind}_{name}"] = 100 * float(value) if value >= 0 else None
    return scores


def _index(truth: Dataset, by_image: ByImage) -> COCO:
    """Images and annotations are numbered anew, since pycocotools needs positive integers."""
    numbered = list(enumerate(truth.records, 1))
    annotations: Iterable[dict[str, Any]] = (
        {**entry, "image_id": number}
        for number, record in numbered
        for entry in by_image[str(record["image_id"])]
    )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": n, "height": r["height"], "width": r["width"]} for n, r in numbered],
        "categories": [{"id": index} for index in range(truth.categories.num_things)],
        "annotations": [{**entry, "id": id_} for id_, entry in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
