"""The keys of the training run."""

from detectron2.config import CfgNode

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
