"""What one training command does, in each of its processes."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger

from panoptic_comp.config import set_categories
from panoptic_comp.data.catalog import find_source
from panoptic_comp.engine.baseline import baseline_config, baseline_folder, needs_baseline_run
from panoptic_comp.engine.checkpoints import Checkpoint, last_checkpoint
from panoptic_comp.engine.configs import read_config, save_config, use_trained_weights
from panoptic_comp.engine.datasets import configure_datasets, register_split
from panoptic_comp.engine.evaluate import build_scorer, evaluate_model
from panoptic_comp.engine.inference import load_model
from panoptic_comp.engine.trainer import Trainer
from panoptic_comp.errors import UserError

logger = logging.getLogger(__name__)


def train(source: str | Path, overrides: Sequence[Any] = (), resume: bool = False) -> Trainer:
    """Train the baseline if one is needed, fit the mixture if there is one, train, and evaluate."""
    cfg = Trainer.auto_scale_workers(read_config(source, overrides), comm.get_world_size())
    folder = Path(cfg.OUTPUT_DIR)
    if not resume and (last_checkpoint(folder) or last_checkpoint(baseline_folder(cfg))):
        raise UserError(
            f"{folder} already holds a run. Continue it with --resume, or choose another "
            "OUTPUT_DIR."
        )
    configure_datasets(cfg)
    for name in cfg.DATASETS.TEST:
        build_scorer(cfg, name)  # a fault in the test set should not wait for the last step
    _set_up(cfg)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    if not cfg.DATASETS.TEST:
        logger.warning("No evaluation: PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES are not set.")

    if not last_checkpoint(folder) and needs_baseline_run(cfg):
        _save_config(cfg)  # so that the folder can be resumed by its name alone
        baseline = baseline_config(cfg)
        cfg.MODEL.WEIGHTS = str(baseline_folder(cfg).absolute() / "model_final.pth")
        if not (resume and Path(cfg.MODEL.WEIGHTS).exists()):
            logger.info("Training the baseline first, for %d steps.", baseline.SOLVER.MAX_ITER)
            _train_one(baseline, resume)
    return _train_one(cfg, resume)


def evaluate_only(source: str | Path, overrides: Sequence[Any] = ()) -> dict[str, dict[str, Any]]:
    """Needs no training set: the classes are the checkpoint's or, failing that, the test set's."""
    cfg = read_config(source, overrides)
    use_trained_weights(cfg, source, overrides)
    checkpoint = Checkpoint(cfg.MODEL.WEIGHTS)
    names = register_split(cfg, "TEST")
    if not names:
        raise UserError("No test set. Set PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES.")
    set_categories(cfg, checkpoint.categories or find_source(names[0]).categories)
    _set_up(cfg)
    logger.info("Evaluating %s", checkpoint.path)
    return evaluate_model(cfg, load_model(cfg, checkpoint))


def _train_one(cfg: CfgNode, resume: bool) -> Trainer:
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
