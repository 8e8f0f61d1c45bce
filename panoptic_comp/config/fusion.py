"""The keys of the two mergers: UPSNet's panoptic head, and the greedy merge."""

from detectron2.config import CfgNode

CALIBRATION = "PANOPTIC_COMP.FUSION.CALIBRATION"
# The greedy merge's settings that a calibration also holds.
SCORE_THRESH = "MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH"
ERASE_BELOW = "PANOPTIC_COMP.FUSION.ERASE_BELOW"


def add_fusion_keys(ours: CfgNode) -> None:
    ours.PANOPTIC_HEAD = CfgNode()
    # The share of instances kept in training; the others teach the unknown class.
    ours.PANOPTIC_HEAD.KEEP_FRACTION = 0.7
    ours.PANOPTIC_HEAD.SCORE_THRESH = 0.6
    # This NMS is class-agnostic, and compares boxes.
    ours.PANOPTIC_HEAD.NMS_THRESH = 0.5
    # A mask is pruned when better masks of its class cover more than this share of it.
    ours.PANOPTIC_HEAD.OVERLAP_THRESH = 0.3
    # Smaller stuff becomes void. In pixels of the original image.
    ours.PANOPTIC_HEAD.MIN_STUFF_AREA = 4096

    # The greedy merge. It takes the panoptic head's place if any of these is set, or if the model
    # has no panoptic loss. Its score and overlap thresholds are MODEL.PANOPTIC_FPN.COMBINE's.
    ours.FUSION = CfgNode()
    # A file from `panoptic-comp calibrate`. By default a run takes its own calibration.json.
    ours.FUSION.CALIBRATION = ""
    # An order, or several with commas to vote. By default the calibration's, or else "size+".
    ours.FUSION.ORDER = ""
    # Unknown erasing: stuff of a lower mean probability becomes void. Chen et al. take 0.5.
    ours.FUSION.ERASE_BELOW = 0.0


def asks_for_greedy_merge(cfg: CfgNode) -> bool:
    fusion = cfg.PANOPTIC_COMP.FUSION
    return bool(fusion.CALIBRATION or fusion.ORDER or fusion.ERASE_BELOW)
