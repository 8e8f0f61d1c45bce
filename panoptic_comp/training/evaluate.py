"""Scoring a model on the config's test sets, shared out over the processes."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MapDataset
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.catalog import find_dataset
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.data.shared_records import SharedRecords
from panoptic_comp.evaluation.scorer import Scorer
from panoptic_comp.files import write_json
from panoptic_comp.inference.detections import detections_of
from panoptic_comp.inference.models import Segmenter, inference_batch_size
from panoptic_comp.inference.pipeline import threaded_map
from panoptic_comp.report.table import format_results
from panoptic_comp.runs.datasets import build_scorer
from panoptic_comp.runs.saved_predictions import PREDICTIONS, describe_truth
from panoptic_comp.structures import Evidence, Panoptic
from panoptic_comp.training.prefetch import prefetched

logger = logging.getLogger(__name__)


def evaluate_model(cfg: CfgNode, model: nn.Module) -> dict[str, dict[str, Any]]:
    """Results by dataset name, in the main process. They are also logged and written."""
    all_results = {}
    for index, name in enumerate(cfg.DATASETS.TEST):
        scorer = build_scorer(cfg, name)
        # The first test set's predictions are kept.
        writer = None if index else _start_writing(cfg)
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


def _start_writing(cfg: CfgNode) -> PanopticWriter:
    path = Path(cfg.OUTPUT_DIR) / PREDICTIONS
    if comm.is_main_process():
        path.unlink(missing_ok=True)  # It describes PNGs that are about to change.
    comm.synchronize()
    return PanopticWriter(path, categories_of(cfg))


def _finish_writing(writer: PanopticWriter, name: str) -> None:
    shares = comm.gather((writer.images, writer.annotations))
    if comm.is_main_process():
        writer.images = [image for images, _ in shares for image in images]
        writer.annotations = [entry for _, entries in shares for entry in entries]
        writer.finish(describe_truth(find_dataset(name)[0]))


def _score(
    cfg: CfgNode, segmenter: Segmenter, scorer: Scorer, writer: PanopticWriter | None
) -> None:
    """Threads score and write, while this one keeps the model busy."""
    records = [{**record, "number": n} for n, record in enumerate(scorer.truth.records)]
    records = records[comm.get_rank() :: comm.get_world_size()]

    def predictions() -> Iterator[tuple[Record, Evidence, Panoptic]]:
        for batch in _batches(cfg, records):
            for inputs, (evidence, panoptic) in zip(batch, segmenter(batch), strict=True):
                yield inputs, evidence, panoptic

    def finish(prediction: tuple[Record, Evidence, Panoptic]) -> tuple[int, Any]:
        record, evidence, panoptic = prediction
        scorer.add(record, panoptic, detections_of(evidence))
        names = record["name"], f"{record['number']:06}.png"
        return panoptic.ids.size, writer and writer.write(*names, panoptic, record["image_id"])

    finished = threaded_map(finish, predictions(), pixels_of=lambda result: result[0])
    is_quiet = not comm.is_main_process()
    with inference_context(segmenter):
        for _, entries in tqdm(
            finished, "Evaluating", len(records), unit="image", disable=is_quiet
        ):
            if writer:
                writer.images.append(entries[0])
                writer.annotations.append(entries[1])


def _batches(cfg: CfgNode, records: list[Record]) -> Iterator[list[Record]]:
    if not records:
        return iter(())  # There are more processes than images.
    size = inference_batch_size(cfg)
    if size > 1:  # Images of one shape need the least padding.
        records = sorted(
            records, key=lambda record: record.get("width", 1) / record.get("height", 1)
        )
    loader = DataLoader(
        MapDataset(SharedRecords(records), PanopticMapper(cfg, is_train=False)),
        size,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
        collate_fn=list,
    )
    return prefetched(loader, cfg.MODEL.DEVICE)
