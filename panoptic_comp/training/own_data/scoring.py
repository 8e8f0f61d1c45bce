"""Calibrating a model on the validation images, and scoring it on them without favour.

Thresholds look better on the images that they were fitted to than on new ones. So the run's
calibration is fitted on all the images, but each fold is scored with one fitted on the others.
"""

import io
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from torch import Tensor
from tqdm import tqdm

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.catalog import find_dataset
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.files import write_json
from panoptic_comp.inference.calibrate import calibrate_evidence
from panoptic_comp.modeling.meta_arch.merger_config import Merger, build_merger
from panoptic_comp.report.page import write_report
from panoptic_comp.runs.datasets import read_split
from panoptic_comp.runs.folder import OWN_CALIBRATION
from panoptic_comp.runs.saved_predictions import PREDICTIONS, describe_truth
from panoptic_comp.structures import Evidence

RESULTS = "results.json"
# With fewer, the folds' calibrations see too few images to be like the run's own.
_FOLDS = 5
# This is for writing the last checkpoint, and leaving the program.
_SAVING_SECONDS = 4

Predicted = Sequence[tuple[Record, Evidence]]


def calibrate_and_score(cfg: CfgNode, network: Any) -> None:
    """Write the run's calibration, predictions, `results.json` and `report.html`."""
    run, records = Path(cfg.OUTPUT_DIR), _validation_records(cfg)
    predicted = _predict(cfg, network, tqdm(records, "Validating", unit="image"))
    writer = PanopticWriter(run / PREDICTIONS, categories_of(cfg))
    writer.labels.unlink(missing_ok=True)  # It would describe PNGs that are about to change.
    # Copies of a photograph have like names, so folds by name keep them together.
    edges = sorted({len(predicted) * fold // _FOLDS for fold in range(_FOLDS + 1)})
    bar = tqdm(desc="Calibrating", total=len(edges), unit="fit")
    with bar, redirect_stderr(io.StringIO()):
        for first, end in pairwise(edges):
            merger = _fitted_merger(cfg, [*predicted[:first], *predicted[end:]])
            for record, evidence in predicted[first:end]:
                png = f"{len(writer.images):06}.png"
                writer.add(record["name"], png, merger(evidence), record["image_id"])
            bar.update()
        calibrate_evidence(cfg, predicted, run / OWN_CALIBRATION)
        bar.update()
    source = find_dataset(cfg.DATASETS.TEST[0])[0]
    writer.finish(describe_truth(source))
    scores = score_file(source, writer.labels)
    write_json(run / RESULTS, scores.results, indent=1)
    write_report(run, [run.absolute().name], [scores])


def estimate_seconds(cfg: CfgNode, network: Any) -> float:
    """How long `calibrate_and_score` will take, by a rehearsal on an image of the usual size."""
    records = sorted(_validation_records(cfg), key=lambda r: r["height"] * r["width"])
    sample = [records[len(records) // 2]]
    _predict(cfg, network, sample)  # The first call also prepares kernels.
    start = time.monotonic()
    predicted = _predict(cfg, network, sample)
    middle = time.monotonic()
    with redirect_stderr(io.StringIO()):
        _fitted_merger(cfg, predicted)
    predicting, calibrating = middle - start, time.monotonic() - middle
    # Each image is in _FOLDS calibrations. A few more images stand for the report's pictures.
    return (len(records) + 4) * (predicting + _FOLDS * calibrating) + _SAVING_SECONDS


def _validation_records(cfg: CfgNode) -> list[Record]:
    return sorted(read_split(cfg, cfg.DATASETS.TEST[0]).records, key=lambda r: r["name"])


def _predict(cfg: CfgNode, network: Any, records: Any) -> Predicted:
    mapper = PanopticMapper(cfg, is_train=False)
    with inference_context(network):
        return [(record, _on_host(network.evidence([mapper(record)])[0])) for record in records]


def _on_host(evidence: Evidence) -> Evidence:
    parts = {field.name: getattr(evidence, field.name) for field in fields(evidence)}
    moved: dict[str, Any] = {k: v.cpu() for k, v in parts.items() if isinstance(v, Tensor)}
    return replace(evidence, **moved)


def _fitted_merger(cfg: CfgNode, predicted: Predicted) -> Merger:
    """What the run would use with a calibration on these images, the user's settings included."""
    if not predicted or cfg.PANOPTIC_COMP.FUSION.CALIBRATION:
        return build_merger(cfg)
    with TemporaryDirectory() as folder:
        path, calibrated = Path(folder) / OWN_CALIBRATION, cfg.clone()
        calibrate_evidence(cfg, predicted, path, with_picture=False)
        calibrated.PANOPTIC_COMP.FUSION.CALIBRATION = str(path)
        return build_merger(calibrated)
