"""The keys of the training run."""

from detectron2.config import CfgNode


def add_training_keys(ours: CfgNode) -> None:
    # The trained model that the mixture's features come from.
    ours.BASELINE = CfgNode()
    # When MODEL.WEIGHTS is not one, first train UPSNet for this many times SOLVER.MAX_ITER.
    ours.BASELINE.LENGTH = 0.0
    # The thesis keeps the baseline's backbone and RPN. True also keeps its semantic and mask heads.
    ours.BASELINE.KEEP_HEADS = False

    # "SGD" or "AdamW".
    ours.OPTIMIZER = "SGD"
