"""All of a dataset's scores, gathered one image at a time."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.labels import read_instances, read_panoptic
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.average_precision import average_precision, read_instances_file
from panoptic_comp.evaluation.quality import count_image, empty_counts, summarise
from panoptic_comp.structures import Panoptic


@dataclass
class Tally:
    """What one process has seen. The dicts hold COCO annotations by image key."""

    counts: np.ndarray
    detections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    instances: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Scorer:
    def __init__(self, truth: Dataset, instances: Path | None = None) -> None:
        """Without an `instances` file, AP is measured on the truth's own masks."""
        self.truth = truth
        self.instances = read_instances_file(instances, truth) if instances else None
        self.tally = Tally(empty_counts(truth.categories))

    def add(
        self, record: Record, prediction: Panoptic, detections: list[dict[str, Any]] | None
    ) -> None:
        """`detections` are COCO results for AP: give them for every image or for none."""
        truth = read_panoptic(record)
        if truth.ids.shape != prediction.ids.shape:
            (height, width), (rows, columns) = truth.ids.shape, prediction.ids.shape
            raise UserError(
                f"The labels of {record['name']} are {width}x{height}, but its prediction is "
                f"{columns}x{rows}. Write predictions at the labels' size, and the same way up."
            )
        categories, key = self.truth.categories, image_key(record["image_id"])
        self.tally.counts += count_image(truth, prediction, categories)
        if detections is not None and categories.num_things:
            self.tally.detections[key] = detections
            if self.instances is None:
                self.tally.instances[key] = read_instances(record, categories.num_things)

    def absorb(self, other: Tally) -> None:
        self.tally.counts += other.counts
        self.tally.detections |= other.detections
        self.tally.instances |= other.instances

    def results(self) -> dict[str, Any]:
        scores = summarise(self.tally.counts, self.truth.categories)
        per_class = scores.pop("per_class")
        if self.tally.detections:
            is_uncut = self.instances or "shapes" in self.truth.records[0]
            prefix = "" if is_uncut else "visible_"
            instances = self.instances or self.tally.instances
            precision = average_precision(self.truth, instances, self.tally.detections)
            scores |= {prefix + name: value for name, value in precision.items()}
        return {**scores, "images": len(self.truth.records), "per_class": per_class}
