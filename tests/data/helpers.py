"""Small exports in the forms that labelling tools write."""

import json

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from panoptic_comp.data.labels import read_panoptic


def write_photo(path, seed=0, size=(64, 96), orientation=None):
    """Smooth noise, so that photographs of different seeds are unlike."""
    noise = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC)).save(
        path, exif=exif
    )
    return path


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def box(category, x0, y0, x1, y1, image=1, **fields):
    outline = [[x0, y0, x1, y0, x1, y1, x0, y1]]
    return {"image_id": image, "category_id": category, "segmentation": outline, **fields}


def run_lengths(*boxes):
    mask = np.zeros((64, 96), dtype=np.uint8, order="F")
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = 1
    return {"size": [64, 96], "counts": coco_mask.encode(mask)["counts"].decode()}


def write_instances(path, classes, annotations, names=("1.jpg",)):
    """`classes` maps ids to names, or to whole entries. Images are 96x64, and count from 1."""
    categories = [
        {"id": id_, **(entry if isinstance(entry, dict) else {"name": entry})}
        for id_, entry in classes.items()
    ]
    images = [{"id": n, "file_name": f, "width": 96, "height": 64} for n, f in enumerate(names, 1)]
    return write_file(
        path, {"images": images, "categories": categories, "annotations": annotations}
    )


def areas(dataset, index=0):
    """Each segment's class name and number of pixels."""
    image = read_panoptic(dataset.records[index])
    return sorted(
        (
            dataset.categories.names[s.category] + " crowd" * s.is_crowd,
            int((image.ids == s.id).sum()),
        )
        for s in image.segments
    )
