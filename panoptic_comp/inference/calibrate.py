"""Calibrating a model or its result files on labelled images."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from tqdm import tqdm, trange

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.instances_file import with_uncut_masks
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.errors import UserError
from panoptic_comp.files import write_json
from panoptic_comp.fusion.calibration.ensemble_weights import fit_weights, sample_pixels
from panoptic_comp.fusion.calibration.samples import FOLDS, Samples
from panoptic_comp.fusion.calibration.search import Search
from panoptic_comp.fusion.calibration_file import VERSION_KEY, Calibration
from panoptic_comp.fusion.pasted_masks import PastedMasks, paste_evidence
from panoptic_comp.inference.ensemble import PanopticEnsemble
from panoptic_comp.inference.models import Segmenter, load_model
from panoptic_comp.inference.result_files import ResultFiles
from panoptic_comp.modeling.meta_arch.merger_config import (
    build_merger,
    calibration_of,
    has_panoptic_head,
    merge_limits,
)
from panoptic_comp.report.class_matrices import write_class_matrices
from panoptic_comp.report.table import format_trials
from panoptic_comp.structures import Categories, Evidence


def labelled_images(source: Source, limit: int, dataset: Dataset | None = None) -> Dataset:
    """At most `limit` of them, evenly spread; of `dataset`, if the source has been read already."""
    dataset = source.read() if dataset is None else dataset
    records = sorted(dataset.records, key=lambda record: record["name"])
    count = min(limit, len(records))
    if count < 2:
        raise UserError("Calibration needs two or more images: it tests on some what others teach.")
    spread = [records[number * len(records) // count] for number in range(count)]
    dataset = Dataset(dataset.categories, spread)
    return with_uncut_masks(dataset, source.instances) if source.instances else dataset


def model_samples(cfg: CfgNode, dataset: Dataset) -> Samples:
    """Runs the model once over the images; an ensemble twice, first for its semantic weights."""
    categories, model, samples = categories_of(cfg), load_model(cfg), _empty_samples(cfg)
    paste_all = partial(_paste_all, categories)
    mapper = PanopticMapper(cfg, is_train=False)
    weights = []
    if isinstance(model, PanopticEnsemble) and len(model.stuff_runs) > 1 and categories.num_stuff:
        weights = _semantic_weights(model, mapper, dataset)
        samples.ensemble = model.describe(weights[-1])
    for number, record in enumerate(tqdm(dataset.records, "Predicting", unit="image")):
        weighted = None
        if weights:
            members = list(model.member_evidence(mapper(record)))
            evidence = model.pool(members, model.equal_weights())
            own = model.merger(evidence)
            weighted = paste_all(model.pool(members, weights[number % FOLDS]))
        else:
            ((evidence, own),) = Segmenter(model)([mapper(record)])
        samples.add(record, paste_all(evidence), own, weighted)
    return samples


def _empty_samples(cfg: CfgNode) -> Samples:
    occlusion = cfg.PANOPTIC_COMP.OCCLUSION
    return Samples(categories_of(cfg), occlusion.HEADS, occlusion.MIN_OVERLAP, **merge_limits(cfg))


def _paste_all(categories: Categories, evidence: Evidence) -> PastedMasks:
    thresholds = [0.0] * categories.num_things
    return paste_evidence(evidence, thresholds=thresholds, with_confidence=categories.num_stuff > 0)


def _semantic_weights(
    model: PanopticEnsemble, mapper: PanopticMapper, dataset: Dataset
) -> list[Tensor]:
    """Fitted without each fold in turn, and last on all the images."""
    channels = np.arange(len(dataset.categories))
    if model.merged_things:
        channels = (channels - model.num_things + 1).clip(min=0)
    pixels = []
    for record in tqdm(dataset.records, "Sampling logits", unit="image"):
        members = islice(model.member_evidence(mapper(record)), len(model.stuff_runs))
        pixels.append(sample_pixels([m.evidence for m in members], read_panoptic(record), channels))
    weights = []
    for fold in trange(FOLDS + 1, desc="Fitting semantic weights", unit="fit"):
        seen = [image for number, image in enumerate(pixels) if number % FOLDS != fold]
        weights.append(fit_weights(*map(torch.cat, zip(*seen, strict=True))))
    return weights


def result_samples(
    results: ResultFiles, dataset: Dataset, min_stuff_area: int | None = None
) -> Samples:
    samples = Samples(dataset.categories, min_stuff_area=min_stuff_area)
    for record in tqdm(dataset.records, "Reading results", unit="image"):
        samples.add(record, results(record))
    return samples


def calibrate_model(cfg: CfgNode, dataset: Dataset, out: Path) -> str:
    """Write the calibration and its picture. Returns the lines for the user."""
    return _search(model_samples(cfg, dataset), _start(cfg), out, has_panoptic_head(cfg))


def calibrate_evidence(
    cfg: CfgNode, predicted: Iterable[tuple[Record, Evidence]], out: Path, with_picture: bool = True
) -> str:
    """As `calibrate_model`, from what the config's model has already made of the images."""
    samples, merger = _empty_samples(cfg), build_merger(cfg)
    for record, evidence in predicted:
        samples.add(record, _paste_all(samples.categories, evidence), merger(evidence))
    return _search(samples, _start(cfg), out, has_panoptic_head(cfg), with_picture)


def _start(cfg: CfgNode) -> Calibration:
    categories, given = categories_of(cfg), calibration_of(cfg)
    things = categories.thing_names
    order = cfg.PANOPTIC_COMP.FUSION.ORDER or Calibration.order
    return Calibration(things, order, given.score_threshold)


def calibrate_results(
    results: ResultFiles, dataset: Dataset, out: Path, min_stuff_area: int | None = None
) -> str:
    samples = result_samples(results, dataset, min_stuff_area)
    return _search(samples, Calibration(dataset.categories.thing_names), out)


def check_replaceable(out: Path) -> None:
    """Only an earlier calibration, and its picture, may be written over."""
    if out.suffix.lower() != ".json":
        raise UserError(f"--out is {out}. Name a .json file.")
    is_ours = out.is_file() and VERSION_KEY.encode() in out.read_bytes()[:200]
    for path in (out, out.with_suffix(".png")):
        if path.exists() and not is_ours:
            raise UserError(f"{path} was not written by calibrate. Choose another --out.")


def _search(
    samples: Samples,
    start: Calibration,
    out: Path,
    has_head: bool = False,
    with_picture: bool = True,
) -> str:
    search = Search(samples, start)
    calibration = search.run(has_head)
    trials: list[dict[str, Any]] = [
        {
            "step": trial.name,
            **{key: round(getattr(trial.gain, key), 2) for key in ("PQ", "gain", "low", "high")},
            "kept": trial.is_kept,
        }
        for trial in search.trials
    ]
    write_json(out, {**calibration.to_json(), "images": len(samples), "held_out": trials}, indent=1)
    if with_picture:
        write_class_matrices(out.with_suffix(".png"), calibration.things, calibration.priors)
    lines = [_about_pairs(samples), format_trials(trials)]
    if calibration.keeps_panoptic_head:
        lines.append("The file keeps the panoptic head, unless PANOPTIC_COMP.FUSION.ORDER is set.")
    if samples.categories.num_stuff and not samples.has_confidence:
        lines.append("Erasing was not tried: it needs a model's probabilities.")
    return "\n".join([*lines, f"Wrote {out}, and its picture {out.with_suffix('.png')}"])


def _about_pairs(samples: Samples) -> str:
    pairs = np.concatenate(samples.pairs)
    mixed = np.count_nonzero(pairs["front"] != pairs["back"])
    masks = "annotated masks" if samples.has_uncut_masks else "predicted masks of true things"
    if mixed:
        return f"{mixed} occlusion pair(s) of two classes, among the {masks}."
    if len(pairs):
        return f"No class order was fitted: all {len(pairs)} occlusion pair(s) are within a class."
    hint = (
        ""
        if samples.has_uncut_masks
        else " A model that learnt from visible masks seldom predicts overlaps, and panoptic PNGs "
        "hold none: give overlapping annotations with --instances."
    )
    return (
        f"No occlusion pairs, so no class order was fitted: no two {masks} share "
        f"{samples.min_overlap:.0%} of either, with one of them in front.{hint}"
    )
