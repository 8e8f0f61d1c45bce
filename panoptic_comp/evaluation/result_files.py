"""Scoring a COCO panoptic result file, from any model."""

import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
from tqdm import tqdm

from panoptic_comp.data.class_matching import mapped, with_joined_classes
from panoptic_comp.data.cores import keep_freed_memory, usable_cores
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import LabelPath
from panoptic_comp.data.formats.coco_panoptic import own_categories, read_predictions
from panoptic_comp.data.id_maps import visible_instances
from panoptic_comp.data.instances_file import read_instances_file, with_uncut_masks
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.pairing import pair_images
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.scorer import ScoredImages, Scorer
from panoptic_comp.structures import Categories

Pairs = list[tuple[Record, Record]]  # truth and prediction

# A process takes this many images at a time.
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
    return score_files(source, [prediction_path], prediction_masks)[0]


def score_files(
    source: Source, paths: Sequence[Path], prediction_masks: Path | None = None
) -> list[ScoredFile]:
    """All are scored in the same classes: the truth's, and any others that one of them predicts."""
    files = list(map(LabelPath, paths))
    labels = source.for_model(own_categories(files[0])).read()
    results = [read_predictions(file, labels.categories, prediction_masks) for file in files]
    truth, class_maps = with_joined_classes(
        labels, results, list(map(str, paths)), str(source.labels)
    )
    if source.instances:
        file = read_instances_file(source.instances, source.iscrowd)
        truth = with_uncut_masks(truth, source.instances, file)
    return [
        _score_predictions(truth, mapped(predicted, truth.categories, class_map).records, path)
        for predicted, class_map, path in zip(results, class_maps, paths, strict=True)
    ]


def _score_predictions(truth: Dataset, predicted: list[Record], path: Path) -> ScoredFile:
    scorer = Scorer(truth)
    truth = scorer.truth
    things = [s for record in predicted for s in record["segments_info"] if s["isthing"]]
    has_scores = bool(things) and all("score" in segment for segment in things)
    is_amodal = any("amodal_mask" in segment or "hidden_by" in segment for segment in things)
    partners = _partners(truth.records, predicted, path)
    pairs = list(zip(truth.records, partners, strict=True))
    score = partial(_score, truth.categories, has_scores, is_amodal)
    with tqdm(desc="Scoring", total=len(pairs), unit="image") as progress:
        for scored in _on_all_cores(score, pairs):
            scorer.absorb(scored)
            progress.update(len(scored.images))
    return ScoredFile(truth, partners, scorer.dataset_scores(), scorer.results())


def _score(categories: Categories, has_scores: bool, is_amodal: bool, pairs: Pairs) -> ScoredImages:
    keep_freed_memory()
    scorer = Scorer(Dataset(categories, []))
    for record, partner in pairs:
        prediction = read_panoptic(partner)
        things = visible_instances(prediction, categories.num_things) if has_scores else None
        completions = {entry["id"]: entry for entry in partner["segments_info"]}
        scorer.add(record, prediction, things, completions if is_amodal else None)
    return scorer.scored


def _on_all_cores(score: Callable[[Pairs], ScoredImages], pairs: Pairs) -> Iterator[ScoredImages]:
    batches = [pairs[start : start + _BATCH] for start in range(0, len(pairs), _BATCH)]
    processes = min(usable_cores(), len(batches))
    if processes < 2:
        yield from map(score, batches)
        return
    with ProcessPoolExecutor(processes, initializer=_start_worker) as pool:
        yield from pool.map(score, batches)


def _start_worker() -> None:
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process to handle.


def _partners(truth: list[Record], predicted: list[Record], path: Path) -> list[Record]:
    if not any(record["name"] for record in predicted):
        predicted = _named_like_their_pngs(truth, predicted)
    partners = []
    for record, found in zip(truth, pair_images(truth, predicted, path, "prediction"), strict=True):
        if found is None:
            raise UserError(
                f"{path} has no prediction for {record['name']} (image {record['image_id']}). "
                "Predict every image of the ground truth."
            )
        labelled_as = {key: record[key] for key in ("file_name", "height", "width")}
        partners.append({**found, "labelled_as": labelled_as})
    return partners


def _named_like_their_pngs(truth: list[Record], predicted: list[Record]) -> list[Record]:
    """For results that list no images. PNGs that are only numbered may count anything."""
    names = [Path(record["pan_seg_file_name"]) for record in predicted]
    wanted = {PurePosixPath(record["name"]).stem for record in truth}
    if all(stem.isdecimal() for stem in wanted) or not wanted <= {name.stem for name in names}:
        return predicted
    return [{**record, "name": name.name} for record, name in zip(predicted, names, strict=True)]
