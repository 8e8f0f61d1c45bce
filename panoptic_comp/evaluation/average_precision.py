"""COCO's box and mask AP, through pycocotools."""

import contextlib
import io
from collections.abc import Iterable, Mapping
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Dataset

# COCO annotations with model indices for classes, by image key.
ByImage = Mapping[str, list[dict[str, Any]]]


def average_precision(
    truth: Dataset, instances: ByImage, detections: ByImage
) -> dict[str, float | None]:
    """AP over IoUs 0.5 to 0.95, and at 0.5, in percent; None if there are no true things."""
    scores: dict[str, float | None] = {}
    # COCO counts 100 detections of a class in an image, which would cap the AP of denser data.
    most = max(len(instances[image_key(record["image_id"])]) for record in truth.records)
    # pycocotools prints its progress.
    with contextlib.redirect_stdout(io.StringIO()):
        for kind, iou_type in (("box", "bbox"), ("mask", "segm")):
            evaluation = COCOeval(_index(truth, instances), _index(truth, detections), iou_type)
            settings = evaluation.params
            settings.maxDets = [100 if most <= 100 else 2 * most]
            settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], ["all"]
            evaluation.evaluate()
            evaluation.accumulate()
            precision = evaluation.eval["precision"]  # by IoU first; -1 for an absent class
            for name, values in (("AP", precision), ("AP50", precision[0])):
                known = values[values >= 0]
                scores[f"{kind}_{name}"] = 100 * float(known.mean()) if len(known) else None
    return scores


def _index(truth: Dataset, by_image: ByImage) -> COCO:
    """Images and annotations are numbered anew, since pycocotools needs positive integers."""
    numbered = list(enumerate(truth.records, 1))
    annotations: Iterable[dict[str, Any]] = (
        {**entry, "image_id": number}
        for number, record in numbered
        for entry in by_image[image_key(record["image_id"])]
    )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": n, "height": r["height"], "width": r["width"]} for n, r in numbered],
        "categories": [{"id": index} for index in range(truth.categories.num_things)],
        "annotations": [{**entry, "id": id_} for id_, entry in enumerate(annotations, 1)],
    }
    coco.createIndex()
    return coco
