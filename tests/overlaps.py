"""Scenes in which the larger class is in front, with the masks that were drawn for them."""

import json

import numpy as np
from pycocotools import mask as coco_mask

from tests.helpers import BACKGROUND, CLASSES, write_dataset


def rle(x0, y0, x1, y1):
    mask = np.zeros((64, 96), dtype=np.uint8, order="F")
    mask[y0:y1, x0:x1] = 1
    return {"size": [64, 96], "counts": coco_mask.encode(mask)["counts"].decode()}


def write_overlaps(folder, count, seed=0):
    """A car hides a third of a smaller person. Returns labels.json, beside these files.

    instances.json has the whole masks, and results.json the same with random scores.
    """
    rng, scenes, things = np.random.default_rng(seed), [], []
    for image in range(1, count + 1):
        x, y = rng.integers(24, 34), rng.integers(4, 12)
        left = x + rng.choice([-16, 28])
        person, car = (left, y + 8, left + 24, y + 40), (x, y, x + 36, y + 48)
        scenes.append([*BACKGROUND, (3, 20, *person), (4, 30, *car)])
        things += [
            {"image_id": image, "category_id": category, "segmentation": rle(*box)}
            for category, box in ((20, person), (30, car))
        ]
    labels = write_dataset(folder, scenes)
    instances = {
        "images": json.loads(labels.read_text())["images"],
        "annotations": [{"id": id_, **thing} for id_, thing in enumerate(things, 1)],
        "categories": CLASSES[2:],
    }
    (folder / "instances.json").write_text(json.dumps(instances))
    results = [{**thing, "score": rng.uniform(0.6, 1)} for thing in things]
    (folder / "results.json").write_text(json.dumps(results))
    return labels
