"""Scoring a model with its thresholds tuned on images that it neither trains nor is tested on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode
from tqdm import tqdm

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.evaluation.image_scores import DatasetScores, ImageScore, score_image
from panoptic_comp.evaluation.quality import panoptic_quality
from panoptic_comp.fusion.calibration.samples import FOLDS, Samples
from panoptic_comp.fusion.calibration.steps import propose_thresholds
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.pasted_masks import paste_evidence
from panoptic_comp.structures import Categories, Evidence, Panoptic

Merger = Callable[[Evidence], Panoptic]
_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)


class Seen(NamedTuple):
    record: Record
    evidence: Evidence


def look_at(cfg: CfgNode, model: Any, source: Source) -> Iterator[Seen]:
    mapper = PanopticMapper(cfg, is_train=False)
    records = sorted(source.read().records, key=lambda record: record["name"])
    for record in tqdm(records, "Predicting", unit="image"):
        yield Seen(record, model.evidence([mapper(record)])[0])


def score(seen: Seen, merger: Merger, categories: Categories) -> ImageScore:
    return score_image(read_panoptic(seen.record), merger(seen.evidence), categories)


def tune_greedy_merge(cfg: CfgNode, tuning: Sequence[Seen]) -> Calibration:
    """Class thresholds, as `calibrate` fits them. These labels cannot judge an order."""
    categories = categories_of(cfg)
    samples = Samples(categories)
    for record, evidence in tuning:
        things = replace(evidence, semantic_logits=None)
        samples.add(record, paste_evidence(things, [0.0] * categories.num_things, False))
    start = Calibration(categories.thing_names)
    _, by_class = propose_thresholds(samples, [start] * (FOLDS + 1))
    return by_class[-1]


def tune_threshold(
    cfg: CfgNode, tuning: Sequence[Seen], merger: Callable[[float], Merger]
) -> float:
    """The one with the best thing PQ."""
    categories = categories_of(cfg)
    qualities = []
    for threshold in tqdm(_THRESHOLDS, "Trying thresholds"):
        images = [score(seen, merger(threshold), categories) for seen in tuning]
        scores = DatasetScores(images, categories)
        counts = scores.counts(scores.once_each())
        qualities.append(panoptic_quality(counts[: categories.num_things]))
    return _THRESHOLDS[np.argmax(qualities)]
