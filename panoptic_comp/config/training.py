"""The keys of the training run."""

from detectron2.config import CfgNode

from panoptic_comp.errors import UserError

WARMUP_ITERS = "SOLVER.WARMUP_ITERS"


def add_training_keys(ours: CfgNode) -> None:
    # The trained model that the mixture's features come from.
    ours.BASELINE = CfgNode()
    # When MODEL.WEIGHTS is not one, first train UPSNet for this many times SOLVER.MAX_ITER.
    ours.BASELINE.LENGTH = 0.0
    # The thesis keeps the baseline's backbone and RPN. True also keeps its semantic and mask heads.
    ours.BASELINE.KEEP_HEADS = False

    # "SGD" or "AdamW".
    ours.OPTIMIZER = "SGD"

    ours.CHECKPOINTS = CfgNode()
    # Besides SOLVER.CHECKPOINT_PERIOD, save when this long has passed without a checkpoint.
    ours.CHECKPOINTS.MINUTES = 5.0
    # How many of the latest numbered checkpoints are kept. With 0, all are.
    ours.CHECKPOINTS.KEEP = 3

    ours.FINE_TUNING = CfgNode()
    # The run was started by `train --data`, and resumes that way.
    ours.FINE_TUNING.ENABLED = False
    # The time for the whole run. With 0, SOLVER.MAX_ITER decides.
    ours.FINE_TUNING.MINUTES = 0.0
    # The most memory that the frozen backbone's features may take.
    ours.FINE_TUNING.CACHE_GB = 4.0


def check_augmentation(cfg: CfgNode) -> None:
    """Refuse the values that Detectron2's augmentations would fail on, perhaps in a worker."""
    choices = {
        "RANDOM_FLIP": ("horizontal", "vertical", "none"),
        "MIN_SIZE_TRAIN_SAMPLING": ("choice", "range"),
    }
    for key, allowed in choices.items():
        if cfg.INPUT[key] not in allowed:
            raise UserError(
                f'INPUT.{key} is "{cfg.INPUT[key]}". Choose from: {", ".join(allowed)}.'
            )
    sizes = cfg.INPUT.MIN_SIZE_TRAIN
    if not sizes:
        raise UserError("INPUT.MIN_SIZE_TRAIN is empty. Give one size or more, such as 640,800.")
    if cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING == "range" and len(sizes) != 2:
        raise UserError(
            f"INPUT.MIN_SIZE_TRAIN is {sizes}, and this config draws from a range. Give its two "
            "ends, or set INPUT.MIN_SIZE_TRAIN_SAMPLING choice."
        )
