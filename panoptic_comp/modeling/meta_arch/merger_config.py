"""The merger that a config asks for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from panoptic_comp.config.model import count_stuff, merges_things
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import Calibration, read_calibration
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.panoptic_head import PanopticHead

Merger = PanopticHead | GreedyMerge


def build_merger(cfg: CfgNode) -> Merger:
    ours = cfg.PANOPTIC_COMP
    fusion, calibration = ours.FUSION, calibration_of(cfg)
    keeps_head = calibration.keeps_panoptic_head or not fusion.CALIBRATION
    if has_panoptic_head(cfg) and keeps_head and not (fusion.ORDER or fusion.ERASE_BELOW):
        return PanopticHead(
            len(calibration.things),
            score_thresh=ours.PANOPTIC_HEAD.SCORE_THRESH,
            nms_thresh=ours.PANOPTIC_HEAD.NMS_THRESH,
            overlap_thresh=ours.PANOPTIC_HEAD.OVERLAP_THRESH,
            min_stuff_area=ours.PANOPTIC_HEAD.MIN_STUFF_AREA,
        )
    return calibration.merger(count_stuff(cfg), ours.OCCLUSION.HEADS, **merge_limits(cfg))


def has_panoptic_head(cfg: CfgNode) -> bool:
    """The head depends on the level of the semantic logits, which only its own loss trains."""
    return bool(cfg.PANOPTIC_COMP.LOSS_WEIGHTS.PANOPTIC) and not merges_things(cfg)


def calibration_of(cfg: CfgNode) -> Calibration:
    """The greedy merge's settings: the file's, with what the config overrules."""
    fusion = cfg.PANOPTIC_COMP.FUSION
    if fusion.CALIBRATION:
        calibration = read_calibration(Path(fusion.CALIBRATION).expanduser(), _thing_names(cfg))
    else:
        calibration = Calibration(
            [""] * cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            score_threshold=cfg.MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH,
        )
    return replace(
        calibration,
        order=fusion.ORDER or calibration.order,
        erase_below=fusion.ERASE_BELOW or calibration.erase_below,
    )


def merge_limits(cfg: CfgNode) -> dict[str, Any]:
    """The fields of `GreedyMerge` that are not calibrated."""
    stock = cfg.MODEL.PANOPTIC_FPN.COMBINE
    is_stock = cfg.MODEL.META_ARCHITECTURE.endswith("PanopticFPN")
    area = stock.STUFF_AREA_LIMIT if is_stock else cfg.PANOPTIC_COMP.PANOPTIC_HEAD.MIN_STUFF_AREA
    return {"overlap_thresh": stock.OVERLAP_THRESH, "min_stuff_area": area}


def _thing_names(cfg: CfgNode) -> Sequence[str]:
    """Ours or, for a stock config, those of its datasets."""
    count = cfg.MODEL.ROI_HEADS.NUM_CLASSES
    if names := cfg.PANOPTIC_COMP.CLASSES.NAMES:
        return list(names[:count])
    for dataset in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        if len(names := MetadataCatalog.get(dataset).get("thing_classes", [])) == count:
            return list(names)
    raise UserError(
        f"A calibration names its classes. Register a dataset with the model's {count} "
        "thing_classes, and name it in DATASETS.TEST."
    )
