"""What one training command does, in each of its processes."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger

from panoptic_comp.config.model import categories_of, set_categories
from panoptic_comp.data.catalog import find_dataset
from panoptic_comp.data.checks import check_cheaply
from panoptic_comp.data.dataset import Record, listed_segments
from panoptic_comp.errors import UserError
from panoptic_comp.inference.models import load_model
from panoptic_comp.modeling.meta_arch.merger_config import check_merger_settings
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.runs.configs import (
    is_ensemble,
    is_starter,
    join_ensemble,
    read_config,
    save_config,
    use_own_calibration,
    use_trained_weights,
)
from panoptic_comp.runs.datasets import configure_datasets, register_split, training_records
from panoptic_comp.runs.folder import check_safe_to_train, last_checkpoint
from panoptic_comp.training.baseline import baseline_config, baseline_folder, needs_baseline_run
from panoptic_comp.training.evaluate import build_scorer, evaluate_model
from panoptic_comp.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(source: str | Path, overrides: Sequence[Any] = (), resume: bool = False) -> Trainer:
    """Train the baseline if one is needed, fit the mixture if there is one, train, and evaluate."""
    if is_starter(source):
        raise UserError("To fine-tune the starter model, train with --config-file cpu/photos.yaml.")
    cfg = Trainer.auto_scale_workers(read_config(source, overrides), comm.get_world_size())
    folder = Path(cfg.OUTPUT_DIR)
    check_safe_to_train(folder, resume)
    if any(cfg.PANOPTIC_COMP.ENSEMBLE.values()):
        raise UserError("An ensemble is not trained. Use PANOPTIC_COMP.ENSEMBLE with --eval-only.")
    configure_datasets(cfg)
    _set_up(cfg)
    _check_data(cfg)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    if not cfg.DATASETS.TEST:
        logger.warning("No evaluation: PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES are not set.")

    is_new = not last_checkpoint(folder)
    if is_new:
        _save_config(cfg)  # so that the folder can be resumed by its name alone
    if is_new and needs_baseline_run(cfg):
        baseline = baseline_config(cfg)
        cfg.MODEL.WEIGHTS = str(baseline_folder(cfg).absolute() / "model_final.pth")
        if not (resume and Path(cfg.MODEL.WEIGHTS).exists()):
            logger.info("Training the baseline first, for %d steps.", baseline.SOLVER.MAX_ITER)
            _train_one(baseline, resume)
    return _train_one(cfg, resume)


def evaluate_only(source: str | Path, overrides: Sequence[Any] = ()) -> dict[str, dict[str, Any]]:
    """Needs no training set: the classes are the checkpoint's, the config's or the test set's."""
    cfg = read_config(source, overrides)
    use_trained_weights(cfg, source, overrides)
    checkpoint = Checkpoint(cfg.MODEL.WEIGHTS)
    use_own_calibration(cfg, source)
    join_ensemble(cfg, source, overrides)
    check_merger_settings(cfg)
    if is_ensemble(cfg) and "OUTPUT_DIR" not in overrides[::2]:
        raise UserError(f"Give an OUTPUT_DIR, or the ensemble's results would replace {source}'s.")
    names = register_split(cfg, "TEST")
    if not names:
        raise UserError("No test set. Set PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES.")
    set_categories(cfg, checkpoint.categories or categories_of(cfg) or find_dataset(names[0])[1])
    _set_up(cfg)
    logger.info("Evaluating %s", cfg.MODEL.WEIGHTS or "the ensemble")
    return evaluate_model(cfg, load_model(cfg, checkpoint))


def _check_data(cfg: CfgNode) -> None:
    """Faults, also in the test set, should not wait for the step that meets them."""
    records = training_records(cfg)
    _make_room_for_objects(cfg, records)
    for name in cfg.DATASETS.TEST:
        records += build_scorer(cfg, name).truth.records
    fault = None
    try:
        check_cheaply(records[comm.get_rank() :: comm.get_world_size()], comm.is_main_process())
    except UserError as error:
        fault = str(error)
    if faults := list(filter(None, comm.all_gather(fault))):
        raise UserError(faults[0])


def _make_room_for_objects(cfg: CfgNode, records: list[Record]) -> None:
    """Detectron2's limit of 100 detections would cap the recall on crowded datasets."""
    most = max(sum(s["isthing"] for s in listed_segments(record) or []) for record in records)
    if most > cfg.TEST.DETECTIONS_PER_IMAGE == get_cfg().TEST.DETECTIONS_PER_IMAGE:
        cfg.TEST.DETECTIONS_PER_IMAGE = 2 * most
        for key in (
            "PRE_NMS_TOPK_TRAIN",
            "PRE_NMS_TOPK_TEST",
            "POST_NMS_TOPK_TRAIN",
            "POST_NMS_TOPK_TEST",
        ):
            cfg.MODEL.RPN[key] = max(cfg.MODEL.RPN[key], 4 * most)
        logger.info("An image has %d objects: up to %d will be detected.", most, 2 * most)


def _train_one(cfg: CfgNode, resume: bool) -> Trainer:
    if cfg.SEED >= 0 and (checkpoint := last_checkpoint(Path(cfg.OUTPUT_DIR))):
        # Or every resumed run would see the same images first.
        seed_all_rng(zlib.crc32(f"{cfg.SEED} {comm.get_rank()} {checkpoint.name}".encode()))
    trainer = Trainer(cfg)
    trainer.resume_or_load(resume)
    _save_config(cfg)  # only now, when a resumed checkpoint is known to fit it
    trainer.train()
    comm.synchronize()
    return trainer


def _save_config(cfg: CfgNode) -> None:
    if comm.is_main_process():
        save_config(cfg)


def _set_up(cfg: CfgNode) -> None:
    """Logs and seeds. Detectron2's `default_setup` would also overwrite the run's config."""
    rank = comm.get_rank()
    Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
    for name in ("detectron2", "fvcore", "panoptic_comp"):
        logging.getLogger(name).handlers.clear()
        setup_logger.__wrapped__(cfg.OUTPUT_DIR, rank, name=name)  # uncached: folders differ
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_not_user_error)
    seed_all_rng(cfg.SEED + rank if cfg.SEED >= 0 else None)
    logger.info("%d process(es) on %s.", comm.get_world_size(), cfg.MODEL.DEVICE)


def _is_not_user_error(record: logging.LogRecord) -> bool:
    """The training loop logs a traceback for every exception; ours speak for themselves."""
    return not (record.exc_info and isinstance(record.exc_info[1], UserError))
