"""Evidence's detections as COCO results, on which AP is measured."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.fusion.canvas import Canvas
from panoptic_comp.structures import Evidence


def detections_of(evidence: Evidence) -> list[dict[str, Any]]:
    """At the original size, without the empty boxes. Classes are model indices."""
    size = height, width = evidence.original_size
    # COCO counts pixels column by column, which is the reading order of the transposed image.
    transposed = replace(
        evidence,
        boxes=evidence.boxes[:, [1, 0, 3, 2]],
        mask_logits=evidence.mask_logits.swapaxes(1, 2),
        input_size=evidence.input_size[::-1],
    )
    canvas = Canvas(transposed, (width, height))
    boxes = canvas.boxes[:, [1, 0, 3, 2]].clip(0, [width, height] * 2).tolist()
    results = []
    for row, spans in enumerate(canvas.mask_spans(np.arange(len(boxes)))):
        x0, y0, x1, y1 = boxes[row]
        if x0 < x1 and y0 < y1:
            counts = np.diff(spans.ravel(), prepend=0, append=math.prod(size)).tolist()
            rle = coco_mask.frPyObjects({"size": size, "counts": counts}, height, width)
            results.append(
                {
                    "category_id": int(canvas.classes[row]),
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": sum(counts[1::2]),
                    "segmentation": {"size": [height, width], "counts": rle["counts"].decode()},
                    "score": float(canvas.scores[row]),
                }
            )
    return results
