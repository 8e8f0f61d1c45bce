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
from panoptic_comp.config.settings import assign, flatten, is_given, value_of
from panoptic_comp.config.training import check_augmentation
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
from panoptic_comp.runs.datasets import (
    build_scorer,
    configure_datasets,
    register_split,
    training_records,
)
from panoptic_comp.runs.folder import CONFIG, check_safe_to_train, last_checkpoint
from panoptic_comp.runs.training_images import note_training_images
from panoptic_comp.training.baseline import baseline_config, baseline_folder, needs_baseline_run
from panoptic_comp.training.evaluate import evaluate_model
from panoptic_comp.training.own_data.trainer import FineTuner
from panoptic_comp.training.solver import check_solver, scale_to_processes
from panoptic_comp.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    source: str | Path,
    overrides: Sequence[Any] = (),
    resume: bool = False,
    trainer_class: type[Trainer] | None = None,
) -> Trainer:
    """Train the baseline if one is needed, fit the mixture if there is one, train, and evaluate."""
    cfg = training_config(source, overrides, resume)
    folder = Path(cfg.OUTPUT_DIR)
    configure_datasets(cfg)
    set_up(cfg)
    check_data(cfg)
    solver, own_data = cfg.SOLVER, cfg.PANOPTIC_COMP.FINE_TUNING
    trainer_class = trainer_class or (FineTuner if own_data.ENABLED else Trainer)
    logger.info(
        "%s of %d images, at a base rate of %g.",
        "Steps" if own_data.ENABLED and own_data.MINUTES else f"{solver.MAX_ITER} steps",
        *(solver.IMS_PER_BATCH, solver.BASE_LR),
    )
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    if not cfg.DATASETS.TEST:
        logger.warning("No evaluation: PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES are not set.")

    is_new = not last_checkpoint(folder)
    if is_new and resume and not last_checkpoint(baseline_folder(cfg)):
        logger.warning("%s has no checkpoint yet, so training starts at its first step.", folder)
    if is_new:
        _save_config(cfg)  # The folder can now be resumed by its name alone.
    if is_new and needs_baseline_run(cfg):
        baseline = baseline_config(cfg)
        cfg.MODEL.WEIGHTS = str(baseline_folder(cfg).absolute() / "model_final.pth")
        if not (resume and Path(cfg.MODEL.WEIGHTS).exists()):
            logger.info("Training the baseline first, for %d steps.", baseline.SOLVER.MAX_ITER)
            _train_one(baseline, resume, trainer_class)
    return _train_one(cfg, resume, trainer_class)


def training_config(source: str | Path, overrides: Sequence[Any], resume: bool) -> CfgNode:
    """The checked settings of a new or a resumed run, scaled to the number of processes."""
    if is_starter(source):
        raise UserError("To fine-tune the starter, train with --data, or with cpu/photos.yaml.")
    cfg = read_config(source, overrides)
    folder = Path(cfg.OUTPUT_DIR)
    check_safe_to_train(folder, resume)
    if is_ensemble(cfg):
        raise UserError("An ensemble is not trained. Use PANOPTIC_COMP.ENSEMBLE with --eval-only.")
    if resume and (folder / CONFIG).exists():
        # The run keeps its batch on any number of processes, or its steps would change meaning.
        saved = read_config(folder)
        scale_to_processes(cfg, saved.SOLVER.REFERENCE_WORLD_SIZE)
        cfg = _continued(saved, cfg)
    else:
        scale_to_processes(cfg, comm.get_world_size())
    check_solver(cfg)
    check_augmentation(cfg)
    check_merger_settings(cfg)
    return cfg


def _continued(saved: CfgNode, asked: CfgNode) -> CfgNode:
    """The run's own settings, since a packaged config may have changed, and what is asked now."""
    # With the last two, a config of another model is refused when the checkpoint is loaded.
    always = ("SOLVER.", "PANOPTIC_COMP.OPTIMIZER", "MODEL.META_ARCH", "MODEL.ROI_HEADS.NAME")
    for key, value in flatten(asked):
        if is_given(asked, key) or key.startswith(always):
            assign(saved, key, value, is_given(asked, key))
    saved.PANOPTIC_COMP.CHOSEN = sorted({*saved.PANOPTIC_COMP.CHOSEN, *asked.PANOPTIC_COMP.CHOSEN})
    return saved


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
    names = register_split(cfg, "TEST", checkpoint.categories)
    if not names:
        raise UserError("No test set. Set PANOPTIC_COMP.DATA.TEST.LABELS and .IMAGES.")
    set_categories(cfg, checkpoint.categories or categories_of(cfg) or find_dataset(names[0])[1])
    set_up(cfg)
    logger.info("Evaluating %s", cfg.MODEL.WEIGHTS or "the ensemble")
    return evaluate_model(cfg, load_model(cfg, checkpoint))


def check_data(cfg: CfgNode) -> None:
    """Find the faults of the training and test sets now, and not at the step that meets them."""
    records = training_records(cfg)
    make_room_for_objects(cfg, records)
    photos = [record["file_name"] for record in records]
    for name in cfg.DATASETS.TEST:
        records += build_scorer(cfg, name).truth.records
    fault = None
    try:
        check_cheaply(records[comm.get_rank() :: comm.get_world_size()], comm.is_main_process())
    except UserError as error:
        fault = str(error)
    if faults := list(filter(None, comm.all_gather(fault))):
        raise UserError(faults[0])
    if comm.is_main_process():
        note_training_images(Path(cfg.OUTPUT_DIR), photos)


def make_room_for_objects(cfg: CfgNode, records: list[Record]) -> None:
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


def _train_one(cfg: CfgNode, resume: bool, trainer_class: type[Trainer]) -> Trainer:
    if cfg.SEED >= 0 and (checkpoint := last_checkpoint(Path(cfg.OUTPUT_DIR))):
        # Every resumed run would otherwise see the same images first.
        seed_all_rng(zlib.crc32(f"{cfg.SEED} {comm.get_rank()} {checkpoint.name}".encode()))
    trainer = trainer_class(cfg)
    trainer.resume_or_load(resume)
    if trainer.start_iter < trainer.max_iter:
        _save_config(cfg)  # Only now is a resumed checkpoint known to fit it.
    else:
        _refuse_new_solver(cfg, trainer.start_iter)
    trainer.train()
    comm.synchronize()
    return trainer


def _refuse_new_solver(cfg: CfgNode, steps: int) -> None:
    """A run that has no step left cannot use a new setting."""
    if not (path := Path(cfg.OUTPUT_DIR) / CONFIG).exists():
        return _save_config(cfg)
    saved = read_config(path)
    for key, value in flatten(cfg.SOLVER, "SOLVER."):
        if is_given(cfg, key) and value != value_of(saved, key):
            raise UserError(
                f"{cfg.OUTPUT_DIR} has done {steps} steps, so the new {key} would have no effect. "
                f"To train further, set SOLVER.MAX_ITER above {steps}."
            )


def _save_config(cfg: CfgNode) -> None:
    if comm.is_main_process():
        save_config(cfg)


def set_up(cfg: CfgNode) -> None:
    """Logs and seeds. Detectron2's `default_setup` would also overwrite the run's config."""
    rank = comm.get_rank()
    Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
    for name in ("detectron2", "fvcore", "panoptic_comp"):
        logging.getLogger(name).handlers.clear()
        # The cached function would log a second run into the first one's folder.
        setup_logger.__wrapped__(cfg.OUTPUT_DIR, rank, name=name)
    seed_all_rng(cfg.SEED + rank if cfg.SEED >= 0 else None)
    logger.info("%d process(es) on %s.", comm.get_world_size(), cfg.MODEL.DEVICE)
