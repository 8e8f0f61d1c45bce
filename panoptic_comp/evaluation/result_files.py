"""Scoring a COCO panoptic result file, from any model."""

import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import torch
from tqdm import tqdm

from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.coco_panoptic import read_predictions
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.labels import Source, read_panoptic, with_classes
from panoptic_comp.data.masks import visible_instances
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.scorer import ScoredImages, Scorer
from panoptic_comp.structures import Categories

Pairs = list[tuple[Record, Record]]  # truth and prediction

# Images that a process takes at a time.
_BATCH = 100


@dataclass(frozen=True)
class ScoredFile:
    truth: Dataset
    predictions: list[Record]  # one for each of the truth's records
    scores: DatasetScores
    results: dict[str, Any]


def score_file(
    source: Source, prediction_path: Path, prediction_masks: Path | None = None
) -> ScoredFile:
    """The results include AP if every predicted thing has a score."""
    scorer = Scorer(source.read(), source.instances)
    truth = scorer.truth
    predicted = read_predictions(prediction_path, truth.categories, prediction_masks)
    is_scored = [
        "score" in segment
        for record in predicted.records
        for segment in record["segments_info"]
        if segment["isthing"]
    ]
    has_scores = bool(is_scored) and all(is_scored)
    predicted = with_classes(predicted, truth.categories, str(prediction_path), str(source.labels))
    partners = _partners(truth.records, predicted.records, prediction_path)
    pairs = list(zip(truth.records, partners, strict=True))
    with tqdm(desc="Scoring", total=len(pairs), unit="image") as progress:
        for scored in _on_all_cores(partial(_score, truth.categories, has_scores), pairs):
            scorer.absorb(scored)
            progress.update(len(scored.images))
    return ScoredFile(truth, partners, scorer.dataset_scores(), scorer.results())


def _score(categories: Categories, has_scores: bool, pairs: Pairs) -> ScoredImages:
    scorer = Scorer(Dataset(categories, []))
    for record, partner in pairs:
        prediction = read_panoptic(partner)
        things = visible_instances(prediction, categories.num_things) if has_scores else None
        scorer.add(record, prediction, things)
    return scorer.scored


def _on_all_cores(score: Callable[[Pairs], ScoredImages], pairs: Pairs) -> Iterator[ScoredImages]:
    batches = [pairs[start : start + _BATCH] for start in range(0, len(pairs), _BATCH)]
    processes = min(torch.get_num_threads(), len(batches))
    if processes < 2:
        yield from map(score, batches)
        return
    with ProcessPoolExecutor(processes, initializer=_start_worker) as pool:
        yield from pool.map(score, batches)


def _start_worker() -> None:
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle


def _partners(truth: list[Record], predicted: list[Record], path: Path) -> list[Record]:
    """Each image's prediction: by id or, where the ids are file names, by name."""
    if all(record["image_id"] == record["name"] for record in predicted):
        found = _by_name(truth, predicted)
    else:
        by_id = {image_key(record["image_id"]): [record] for record in predicted}
        found = [by_id.get(image_key(record["image_id"]), []) for record in truth]
    owners: dict[int, str] = {}
    for record, candidates in zip(truth, found, strict=True):
        name = record["name"]
        if not candidates:
            raise UserError(
                f"{path} has no prediction for {name} (image {record['image_id']}). "
                "Predict every image of the ground truth."
            )
        if len(candidates) > 1 or owners.setdefault(id(candidates[0]), name) != name:
            raise UserError(
                f"{path}: file names do not tell which prediction is for {name}. "
                "Run predict on the folder that the ground truth's file names start from."
            )
    return [candidates[0] for candidates in found]


def _by_name(truth: list[Record], predicted: list[Record]) -> list[list[Record]]:
    """The same path or, since the two may start from different folders, one ending in the other."""
    namesakes = defaultdict(list)
    for record in predicted:
        namesakes[PurePosixPath(record["name"]).name].append(record)
    found = []
    for record in truth:
        wanted = PurePosixPath(record["name"])
        paths = [(PurePosixPath(other["name"]), other) for other in namesakes[wanted.name]]
        exact = [other for path, other in paths if path == wanted]
        found.append(exact or [other for path, other in paths if _same_ending(path, wanted)])
    return found


def _same_ending(first: PurePosixPath, second: PurePosixPath) -> bool:
    return all(a == b for a, b in zip(first.parts[::-1], second.parts[::-1], strict=False))
