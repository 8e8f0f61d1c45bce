"""All of a dataset's scores, gathered one image at a time."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.instances_file import with_uncut_masks
from panoptic_comp.data.labels import has_uncut_masks, read_instances, read_panoptic
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.average_precision import average_precision
from panoptic_comp.evaluation.diagnosis import (
    missing_label_candidates,
    occlusion_results,
    recall_at_false_positives,
)
from panoptic_comp.evaluation.image_scores import DatasetScores, ImageScore, score_image
from panoptic_comp.evaluation.quality import class_scores, group_scores
from panoptic_comp.structures import Panoptic


@dataclass
class ScoredImages:
    """What one process has seen, by image key. The last two hold COCO annotations."""

    images: dict[str, ImageScore] = field(default_factory=dict)
    detections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    instances: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Scorer:
    def __init__(self, truth: Dataset, instances: Path | None = None) -> None:
        """Without an `instances` file, AP is measured on the truth's own masks."""
        # In a fixed order, so that the order in the file changes no sum and no resampling.
        records = sorted(truth.records, key=lambda r: (r["name"], image_key(r["image_id"])))
        self.truth = Dataset(truth.categories, records)
        if instances:
            self.truth = with_uncut_masks(self.truth, instances)
        self.scored = ScoredImages()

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
        self.scored.images[key] = score_image(truth, prediction, categories)
        if detections is not None and categories.num_things:
            self.scored.detections[key] = detections
            self.scored.instances[key] = read_instances(record, categories.num_things)

    def absorb(self, other: ScoredImages) -> None:
        self.scored.images |= other.images
        self.scored.detections |= other.detections
        self.scored.instances |= other.instances

    def dataset_scores(self) -> DatasetScores:
        images = [self.scored.images[image_key(r["image_id"])] for r in self.truth.records]
        return DatasetScores(images, self.truth.categories)

    def results(self) -> dict[str, Any]:
        dataset, categories = self.dataset_scores(), self.truth.categories
        counts = dataset.counts(dataset.once_each())
        scores = group_scores(counts, categories)
        if self.scored.detections:
            prefix = "" if has_uncut_masks(self.truth.records[0]) else "visible_"
            precision = average_precision(self.truth, self.scored.instances, self.scored.detections)
            scores |= {prefix + name: value for name, value in precision.items()}
        names = [record["name"] for record in self.truth.records]
        return {
            **scores,
            "images": len(names),
            "occlusion": occlusion_results(dataset),
            "recall_at_FP": recall_at_false_positives(dataset),
            "missing_labels": missing_label_candidates(dataset, names),
            "per_class": class_scores(counts, categories),
        }
