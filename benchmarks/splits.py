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
_SCENES_TUNING, _PEOPLE_TUNING = 100, 50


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
    """Tuning takes images that have only things labelled, and that are not also in `people`."""
    root, images = DATA / "scenes", DATA / "scenes/images"
    split = Split(
        Source(out / "scenes_training.json", images, root / "train"),
        Source(out / "scenes_tuning.json", images),
        Source(root / "val.json", images),
    )
    if not split.tuning.labels.exists():
        content = read_json(root / "train.json")
        people = {image["id"] for image in _all_people()["images"]}
        spare = {image["id"] for image in content["images"] if image["labels"] == "things-only"}
        held = set(random.Random(0).sample(sorted(spare - people), _SCENES_TUNING))
        others = {image["id"] for image in content["images"]} - held
        write_json(split.training.labels, _subset(content, others))
        _write_without_void(Source(root / "train.json", images), held, split.tuning.labels)
    return split


def people_folds(out: Path) -> list[Split]:
    """Two halves, each the other's test. The first test holds all of val."""
    content = _all_people()
    val = [image["id"] for image in read_json(DATA / "people/val.json")["images"]]
    train = sorted({image["id"] for image in content["images"]} - set(val))
    random.Random(0).shuffle(train)
    ids = val + train
    first, second = ids[: len(ids) // 2], ids[len(ids) // 2 :]
    folds = []
    for number, (test, seen) in enumerate([(first, second), (second, first)]):
        parts = seen[:-_PEOPLE_TUNING], seen[-_PEOPLE_TUNING:], test
        paths = [out / f"people_{number}_{name}.json" for name in Split._fields]
        for path, part in zip(paths, parts, strict=True):
            write_json(path, _subset(content, set(part)))
        folds.append(Split(*(Source(path, DATA / "people/images") for path in paths)))
    return folds


def _all_people() -> dict[str, Any]:
    train, val = (read_json(DATA / f"people/{name}.json") for name in ("train", "val"))
    return {**train, **{key: train[key] + val[key] for key in ("images", "annotations")}}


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
