"""The images that train a model, those that choose its settings, and those that score it."""

import os
import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.files import read_json, write_json
from panoptic_comp.structures import VOID, Panoptic, Segment

DATA = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).absolute()
_SCENES_TUNING = 100


class Split(NamedTuple):
    training: Source
    tuning: Source
    test: Source

    def overrides(self) -> list[Any]:
        return [
            item
            for split, source in (("TRAIN", self.training), ("TEST", self.test))
            for key in ("labels", "images", "masks")
            if (path := getattr(source, key))
            for item in (f"PANOPTIC_COMP.DATA.{split}.{key.upper()}", path)
        ]


def scenes_split(out: Path) -> Split:
    """Tuning takes images that have only their things labelled."""
    root, images = DATA / "scenes", DATA / "scenes/images"
    split = Split(
        Source(out / "scenes_training.json", images, root / "train"),
        Source(out / "scenes_tuning.json", images),
        Source(root / "val.json", images),
    )
    if not split.tuning.labels.exists():
        content = read_json(root / "train.json")
        spare = {image["id"] for image in content["images"] if image["labels"] == "things-only"}
        held = set(random.Random(0).sample(sorted(spare), _SCENES_TUNING))
        others = {image["id"] for image in content["images"]} - held
        write_json(split.training.labels, _subset(content, others))
        _write_without_void(Source(root / "train.json", images), held, split.tuning.labels)
    return split


def _subset(content: dict[str, Any], ids: set[int]) -> dict[str, Any]:
    return {
        **content,
        "images": [image for image in content["images"] if image["id"] in ids],
        "annotations": [entry for entry in content["annotations"] if entry["image_id"] in ids],
    }


def _write_without_void(source: Source, ids: set[int], labels: Path) -> None:
    """A false thing on void is forgiven, so void becomes stuff. Only things can then be scored."""
    dataset = source.read()
    writer = PanopticWriter(labels, dataset.categories)
    for record in dataset.records:
        if record["image_id"] in ids:
            truth = read_panoptic(record)
            filler = Segment(int(truth.ids.max()) + 1, dataset.categories.num_things)
            if (truth.ids == VOID).any():
                filled = np.where(truth.ids == VOID, filler.id, truth.ids)
                truth = Panoptic(filled, (*truth.segments, filler))
            writer.add(record["name"], f"{record['image_id']}.png", truth, record["image_id"])
    writer.finish()
