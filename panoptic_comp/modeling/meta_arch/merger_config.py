"""The merger that a config asks for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog

from panoptic_comp.config.fusion import CALIBRATION, ERASE_BELOW, SCORE_THRESH
from panoptic_comp.config.model import merges_things
from panoptic_comp.config.settings import TrackedConfig, assign, is_chosen, is_given, value_of
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import Calibration, read_calibration
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.panoptic_head import PanopticHead

Merger = PanopticHead | GreedyMerge


_HEAD = "PANOPTIC_COMP.PANOPTIC_HEAD"
_COMBINE = "MODEL.PANOPTIC_FPN.COMBINE"
# The panoptic head's keys, and those that do the same job in the greedy merge.
_GREEDY_KEYS = {
    f"{_HEAD}.SCORE_THRESH": SCORE_THRESH,
    f"{_HEAD}.OVERLAP_THRESH": f"{_COMBINE}.OVERLAP_THRESH",
    f"{_HEAD}.NMS_THRESH": "MODEL.ROI_HEADS.NMS_THRESH_TEST",
}
AREA_KEYS = _OUR_AREA, _STOCK_AREA = f"{_HEAD}.MIN_STUFF_AREA", f"{_COMBINE}.STUFF_AREA_LIMIT"


def build_merger(cfg: CfgNode) -> Merger:
    check_merger_settings(cfg)
    ours, calibration = cfg.PANOPTIC_COMP, calibration_of(cfg)
    if uses_panoptic_head(cfg):
        return PanopticHead(
            len(calibration.things),
            score_thresh=ours.PANOPTIC_HEAD.SCORE_THRESH,
            nms_thresh=ours.PANOPTIC_HEAD.NMS_THRESH,
            overlap_thresh=ours.PANOPTIC_HEAD.OVERLAP_THRESH,
            min_stuff_area=ours.PANOPTIC_HEAD.MIN_STUFF_AREA,
        )
    return calibration.merger(ours.OCCLUSION.HEADS, **merge_limits(cfg))


def set_score_threshold(cfg: CfgNode, threshold: float) -> None:
    """Set the least score of a thing, for all classes, in whichever merger the model has."""
    if not 0 <= threshold <= 1:
        raise UserError(f"The score threshold is {threshold}. Give a number from 0 to 1.")
    key = f"{_HEAD}.SCORE_THRESH" if uses_panoptic_head(cfg) else SCORE_THRESH
    assign(cfg, key, threshold)
    if key == SCORE_THRESH:
        cfg.PANOPTIC_COMP.CHOSEN = [*cfg.PANOPTIC_COMP.CHOSEN, key]  # A plain CfgNode needs it.
    heads = cfg.MODEL.ROI_HEADS
    heads.SCORE_THRESH_TEST = min(heads.SCORE_THRESH_TEST, float(threshold))


def uses_panoptic_head(cfg: CfgNode) -> bool:
    fusion = cfg.PANOPTIC_COMP.FUSION
    if not has_panoptic_head(cfg) or fusion.ORDER or fusion.ERASE_BELOW:
        return False
    if not fusion.CALIBRATION or calibration_of(cfg).keeps_panoptic_head:
        return True
    # Setting one of the head's keys overrules a calibration that was only taken by default.
    return not is_given(cfg, CALIBRATION) and any(is_given(cfg, key) for key in _GREEDY_KEYS)


def check_merger_settings(cfg: CfgNode) -> None:
    """Refuse a setting that only another merger than this model's reads."""
    if uses_panoptic_head(cfg):
        merger = "the panoptic head"
        idle = {greedy: head for head, greedy in _GREEDY_KEYS.items() if _COMBINE in greedy}
    else:
        merger, idle = "the greedy merge", dict(_GREEDY_KEYS)
    if isinstance(cfg, TrackedConfig):  # In others, the area may be a packaged config's.
        idle |= {_OUR_AREA: _STOCK_AREA} if _is_stock_design(cfg) else {_STOCK_AREA: _OUR_AREA}
    for key, working in idle.items():
        if is_given(cfg, key) and not (is_given(cfg, working) and _agree(cfg, key, working)):
            raise UserError(f"{key} has no effect on this model, with {merger}. Set {working}.")


def has_panoptic_head(cfg: CfgNode) -> bool:
    """The head depends on the level of the semantic logits, which only its own loss trains."""
    return bool(cfg.PANOPTIC_COMP.LOSS_WEIGHTS.PANOPTIC) and not merges_things(cfg)


def calibration_of(cfg: CfgNode) -> Calibration:
    """The greedy merge's settings: the file's, with what the config overrules."""
    fusion = cfg.PANOPTIC_COMP.FUSION
    if fusion.CALIBRATION:
        calibration = read_calibration(Path(fusion.CALIBRATION).expanduser(), _thing_names(cfg))
    else:
        calibration = Calibration([""] * cfg.MODEL.ROI_HEADS.NUM_CLASSES)
    threshold = value_of(cfg, SCORE_THRESH)
    if threshold != Calibration.score_threshold or is_chosen(cfg, SCORE_THRESH):
        calibration = calibration.with_threshold(threshold)
    if fusion.ERASE_BELOW or is_chosen(cfg, ERASE_BELOW):
        calibration = replace(calibration, erase_below=fusion.ERASE_BELOW)
    return replace(calibration, order=fusion.ORDER or calibration.order)


def merge_limits(cfg: CfgNode) -> dict[str, Any]:
    """The fields of `GreedyMerge` that are not calibrated."""
    return {
        "overlap_thresh": cfg.MODEL.PANOPTIC_FPN.COMBINE.OVERLAP_THRESH,
        "min_stuff_area": value_of(cfg, _STOCK_AREA if _is_stock_design(cfg) else _OUR_AREA),
    }


def _agree(cfg: CfgNode, key: str, other: str) -> bool:
    """A script may give both mergers the same value, to serve any model."""
    return bool(value_of(cfg, key) == value_of(cfg, other))


def _is_stock_design(cfg: CfgNode) -> bool:
    """Whether the model has PanopticFPN's layout by its class, and not by one of our keys."""
    return merges_things(cfg) and not cfg.PANOPTIC_COMP.SEMANTIC_HEAD.MERGED_THINGS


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
