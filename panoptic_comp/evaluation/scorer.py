"""All of a dataset's scores, gathered one image at a time."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.labels import read_panoptic
from panoptic_comp.data.masks import visible_instances
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.average_precision import average_precision, read_instances
from panoptic_comp.evaluation.quality import count_image, empty_counts, summarise
from panoptic_comp.structures import Panoptic


@dataclass
class Tally:
    """What one process has seen. The dicts hold COCO annotations by image id."""

    counts: np.ndarray
    detections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    visible_truth: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Scorer:
    def __init__(self, truth: Dataset, instances: Path | None = None) -> None:
        """Without an `instances` file, AP is measured on the truth's visible masks."""
        self.truth = truth
        self.instances = read_instances(instances, truth) if instances else None
        self.tally = Tally(empty_counts(truth.categories))

    def add(
        self, record: Record, prediction: Panoptic, detections: list[dict[str, Any]] | None
    ) -> None:
        """`detections` are COCO results for AP: give them for every image or for none."""
        truth = read_panoptic(record)
        if truth.ids.shape != prediction.ids.shape:
            (height, width), (rows, columns) = truth.ids.shape, prediction.ids.shape
            raise UserError(
                f"{record['pan_seg_file_name']} is {width}x{height}, but its prediction is "
                f"{columns}x{rows}. Write predictions at the size of the labels."
            )
        categories, key = self.truth.categories, str(record["image_id"])
        self.tally.counts += count_image(truth, prediction, categories)
        if detections is not None and categories.num_things:
            self.tally.detections[key] = detections
            if self.instances is None:
                self.tally.visible_truth[key] = visible_instances(truth, categories.num_things)

    def absorb(self, other: Tally) -> None:
        self.tally.counts += other.counts
        self.tally.detections |= other.detections
        self.tally.visible_truth |= other.visible_truth

    def results(self) -> dict[str, Any]:
        scores = summarise(self.tally.counts, self.truth.categories)
        per_class = scores.pop("per_class")
        if self.tally.detections:
            prefix = "" if self.instances else "visible_"
            instances = self.instances or self.tally.visible_truth
            precision = average_precision(self.truth, instances, self.tally.detections)
            scores |= {prefix + name: value for name, value in precision.items()}
        return {**scores, "images": len(self.truth.records), "per_class": per_class}
