"""All of a dataset's scores, gathered one image at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from panoptic_comp.data.amodal import read_amodal
from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Dataset, Record, is_empty
from panoptic_comp.data.formats import format_of
from panoptic_comp.data.instances_file import with_uncut_masks
from panoptic_comp.data.labels import has_uncut_masks, read_instances, read_panoptic
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.amodal import AmodalScore, Completions, amodal_results, score_amodal
from panoptic_comp.evaluation.average_precision import average_precision
from panoptic_comp.evaluation.diagnosis import (
    missing_label_candidates,
    occlusion_results,
    recall_at_false_positives,
)
from panoptic_comp.evaluation.image_scores import DatasetScores, ImageScore, score_image
from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import class_scores, group_scores
from panoptic_comp.structures import Panoptic


@dataclass
class ScoredImages:
    """What one process has seen, by image key."""

    images: dict[str, ImageScore] = field(default_factory=dict)
    amodal: dict[str, AmodalScore] = field(default_factory=dict)
    # AP is measured on these COCO results and annotations.
    detections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    instances: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


class Scorer:
    def __init__(
        self, truth: Dataset, instances: Path | None = None, class_map: Sequence[Any] | None = None
    ) -> None:
        """
        Args:
            instances: a COCO instances file. Without one, AP is measured on the truth's own masks.
            class_map: each predicted class's index among the truth's, if they differ.
        """
        self.class_map = class_map
        # In a fixed order, so that the order in the file changes no sum and no resampling.
        records = sorted(truth.records, key=lambda r: (r["name"], image_key(r["image_id"])))
        self.truth = replace(truth, records=records)
        if instances:
            self.truth = with_uncut_masks(self.truth, instances)
        self.scored = ScoredImages()

    def add(
        self,
        record: Record,
        prediction: Panoptic,
        detections: list[dict[str, Any]] | None,
        completions: Completions | None = None,
    ) -> None:
        """`detections` are COCO results for AP: give them for every image or for none."""
        truth = read_panoptic(record)
        if truth.ids.shape != prediction.ids.shape:
            (height, width), (rows, columns) = truth.ids.shape, prediction.ids.shape
            raise UserError(
                f"The labels of {record['name']} are {width}x{height}, but its prediction is "
                f"{columns}x{rows}. Write predictions at the labels' size, and the same way up. If "
                "the photograph has an EXIF rotation, give its folder with --images."
            )
        categories, key = self.truth.categories, image_key(record["image_id"])
        if class_map := self.class_map:
            prediction = prediction.relabelled(class_map)
            detections = detections and [
                {**entry, "category_id": class_map[entry["category_id"]]} for entry in detections
            ]
        # An image that an instances file leaves empty has no things, even where it is all void.
        has_nothing = not truth.segments and format_of(record).has_uncut_masks and is_empty(record)
        matching = match(truth, prediction, categories.num_things if has_nothing else 0)
        self.scored.images[key] = score_image(truth, prediction, categories, matching)
        if completions is not None and (labels := read_amodal(record, truth)):
            where = f"The prediction for {record['name']}"
            self.scored.amodal[key] = score_amodal(
                labels, truth, prediction, matching, completions, where
            )
        if detections is not None and categories.num_things:
            self.scored.detections[key] = detections
            self.scored.instances[key] = read_instances(record, categories.num_things)

    def absorb(self, other: ScoredImages) -> None:
        self.scored.images |= other.images
        self.scored.amodal |= other.amodal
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
        amodal = [score for _, score in sorted(self.scored.amodal.items())]
        names = [record["name"] for record in self.truth.records]
        return {
            **scores,
            "images": len(names),
            "occlusion": occlusion_results(dataset),
            "recall_at_FP": recall_at_false_positives(dataset),
            "missing_labels": missing_label_candidates(dataset, names),
            **({"amodal": amodal_results(amodal)} if amodal else {}),
            "per_class": class_scores(counts, categories),
        }
