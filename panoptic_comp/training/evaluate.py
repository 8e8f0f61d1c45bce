"""Scoring a model on the config's test sets, shared out over the processes."""

import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import nn
from tqdm import tqdm

from panoptic_comp.data.catalog import find_dataset
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.evaluation.scorer import Scorer
from panoptic_comp.files import write_json
from panoptic_comp.inference.detections import detections_of
from panoptic_comp.inference.models import Segmenter
from panoptic_comp.report.table import format_results
from panoptic_comp.runs.datasets import read_split
from panoptic_comp.runs.saved_predictions import PREDICTIONS, describe_truth

logger = logging.getLogger(__name__)


def evaluate_model(cfg: CfgNode, model: nn.Module) -> dict[str, dict[str, Any]]:
    """Results by dataset name, in the main process. They are also logged and written."""
    all_results = {}
    for index, name in enumerate(cfg.DATASETS.TEST):
        scorer = build_scorer(cfg, name)
        # The first test set's predictions are kept.
        writer = None if index else _start_writing(cfg, scorer)
        _score(cfg, Segmenter(model), scorer, writer)
        if writer:
            _finish_writing(writer, name)
        shares = comm.gather(scorer.scored)
        if comm.is_main_process():
            for scored in shares[1:]:
                scorer.absorb(scored)
            results = all_results[name] = scorer.results()
            path = Path(cfg.OUTPUT_DIR) / (f"results_{name}.json" if index else "results.json")
            write_json(path, results, indent=1)
            logger.info("Results on %s, saved in %s:\n%s", name, path, format_results(results))
    return all_results


def build_scorer(cfg: CfgNode, name: str) -> Scorer:
    return Scorer(read_split(cfg, name), find_dataset(name)[0].instances)


def _start_writing(cfg: CfgNode, scorer: Scorer) -> PanopticWriter:
    path = Path(cfg.OUTPUT_DIR) / PREDICTIONS
    if comm.is_main_process():
        path.unlink(missing_ok=True)  # it would describe PNGs that are about to change
    comm.synchronize()
    return PanopticWriter(path, scorer.truth.categories)


def _finish_writing(writer: PanopticWriter, name: str) -> None:
    shares = comm.gather((writer.images, writer.annotations))
    if comm.is_main_process():
        writer.images = [image for images, _ in shares for image in images]
        writer.annotations = [entry for _, entries in shares for entry in entries]
        writer.finish(describe_truth(find_dataset(name)[0]))


def _score(
    cfg: CfgNode, segmenter: Segmenter, scorer: Scorer, writer: PanopticWriter | None
) -> None:
    loader = build_detection_test_loader(
        [{**record, "number": n} for n, record in enumerate(scorer.truth.records)],
        mapper=PanopticMapper(cfg, is_train=False),
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )
    with inference_context(segmenter):
        for batch in tqdm(loader, "Evaluating", unit="image", disable=not comm.is_main_process()):
            for record, (evidence, panoptic) in zip(batch, segmenter(batch), strict=True):
                scorer.add(record, panoptic, detections_of(evidence))
                if writer:
                    writer.add(
                        record["name"], f"{record['number']:06}.png", panoptic, record["image_id"]
                    )
