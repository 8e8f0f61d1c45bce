"""Configs from files and run folders, and back."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from panoptic_comp.config import FORMAT_VERSION, add_panoptic_comp_config
from panoptic_comp.config.fusion import asks_for_greedy_merge
from panoptic_comp.config.model import (
    ENSEMBLE,
    categories_of,
    merges_things,
    resizes_by_itself,
    set_categories,
)
from panoptic_comp.data.catalog import register_classes
from panoptic_comp.errors import UserError
from panoptic_comp.files import write_text
from panoptic_comp.runs.datasets import configure_datasets
from panoptic_comp.runs.folder import CONFIG, CONFIG_HEADER, UNTRAINED, last_checkpoint
from panoptic_comp.structures import Categories

PACKAGED_CONFIGS = Path(__file__).parent.parent / "configs"
STARTER_CONFIG = PACKAGED_CONFIGS.with_name("starter") / "starter.yaml"
STARTER_CALIBRATION = STARTER_CONFIG.with_name("calibration.json")


def load_config(source: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """A config that is ready for `DefaultPredictor` or `build_model`.

    Args:
        source: a run folder or "starter", which bring their classes and weights and need no
            dataset; or a config file or packaged name, whose classes are read from its dataset.
        overrides: keys and values in turn, as on the command line.
    """
    cfg = read_config(source, overrides)
    if not cfg.PANOPTIC_COMP.CLASSES.NAMES:
        configure_datasets(cfg)
        join_ensemble(cfg, source, overrides)
        return _ready_for_predictor(cfg)
    use_trained_weights(cfg, source, overrides)
    join_ensemble(cfg, source, overrides)
    # DefaultPredictor takes its metadata from the first test set. Runs with other classes must
    # not share that name.
    classes = categories_of(cfg), merges_things(cfg)
    name = f"panoptic_comp_run_{zlib.crc32(repr(classes).encode()):08x}"
    register_classes(name, *classes)
    if "DATASETS.TEST" not in overrides[::2]:
        cfg.DATASETS.TEST = (name,)
    return _ready_for_predictor(cfg)


def read_config(source: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config as written, without looking at any dataset."""
    path = _find(Path(source))
    cfg = get_cfg()
    add_panoptic_comp_config(cfg)
    try:
        cfg.merge_from_file(str(path), allow_unsafe=False)
    except (KeyError, ValueError, AssertionError, OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot use the config {path}: {error}") from error
    except (TypeError, AttributeError) as error:
        raise UserError(f"The config {path}, or its base, holds no YAML settings.") from error
    if cfg.PANOPTIC_COMP.FORMAT_VERSION > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer panoptic-comp. Upgrade to open it.")
    if run := _run_folder(cfg, path):
        cfg.OUTPUT_DIR = str(run)  # it may have moved
    if path == STARTER_CONFIG:
        cfg.PANOPTIC_COMP.FUSION.CALIBRATION = str(STARTER_CALIBRATION)
    if not torch.cuda.is_available():
        cfg.MODEL.DEVICE = "cpu"
    try:
        cfg.merge_from_list([str(v) if isinstance(v, Path) else v for v in overrides])
    except (KeyError, ValueError, AssertionError) as error:
        raise UserError(f"Cannot apply the settings given as KEY VALUE: {error}") from error
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        raise UserError("MODEL.DEVICE is cuda, and no GPU can be used. Leave the setting out.")
    if cfg.PANOPTIC_COMP.CLASSES.COCO and not cfg.PANOPTIC_COMP.CLASSES.NAMES:
        set_categories(cfg, Categories.from_coco(COCO_CATEGORIES))
    extras = asks_for_greedy_merge(cfg), cfg.PANOPTIC_COMP.OCCLUSION.HEADS, cfg.TEST.AUG.ENABLED
    if cfg.MODEL.META_ARCHITECTURE == "PanopticFPN" and any(extras):
        cfg.MODEL.META_ARCHITECTURE = "FusedPanopticFPN"
    return cfg


def is_starter(source: str | Path) -> bool:
    return _find(Path(source)) == STARTER_CONFIG


def use_trained_weights(cfg: CfgNode, source: str | Path, overrides: Sequence[Any]) -> None:
    """Point MODEL.WEIGHTS at the run's latest checkpoint, unless the overrides name weights.

    The run is the one that `source` belongs to, or else OUTPUT_DIR if that holds one.
    """
    if "MODEL.WEIGHTS" in overrides[::2] or is_starter(source):
        return
    run = _run_folder(cfg, _find(Path(source)))
    checkpoint = last_checkpoint(run or Path(cfg.OUTPUT_DIR))
    if checkpoint and checkpoint.stem != UNTRAINED:
        cfg.MODEL.WEIGHTS = str(checkpoint)
    elif run or checkpoint:
        raise UserError(
            f"{run or cfg.OUTPUT_DIR} has no trained checkpoint yet. Continue it with --resume."
        )


def join_ensemble(cfg: CfgNode, source: str | Path, overrides: Sequence[Any]) -> None:
    """If the config names further runs, make it that of their ensemble with the run `source`."""
    ours = cfg.PANOPTIC_COMP
    if not (ours.ENSEMBLE.RUNS or ours.ENSEMBLE.STUFF_RUNS):
        return
    runs = [Path(run).expanduser() for run in (source, *ours.ENSEMBLE.RUNS)]
    stuff_runs = [Path(run).expanduser() for run in ours.ENSEMBLE.STUFF_RUNS] or runs
    members = {run: read_config(run) for run in (*runs, *stuff_runs)}
    for run, member in members.items():
        if not _run_folder(member, _find(run)) or "MODEL.WEIGHTS" in overrides[::2]:
            raise UserError(f"An ensemble takes run folders with their own weights: see {run}.")
        classes, first = categories_of(member), categories_of(cfg)
        if (classes.names, classes.num_things) != (first.names, first.num_things):
            raise UserError(f"{run} has other classes than {source}. They cannot be an ensemble.")
    if len({merges_things(members[run]) for run in stuff_runs}) > 1:
        raise UserError(
            "The runs' semantic heads have different layouts, so their logits cannot be added. "
            "Take the stuff from runs of one kind: --stuff-model, or ENSEMBLE.STUFF_RUNS."
        )
    ours.ENSEMBLE.RUNS = [str(run.absolute()) for run in runs]
    ours.ENSEMBLE.STUFF_RUNS = [str(run.absolute()) for run in stuff_runs]
    heads = (name for run in runs for name in members[run].PANOPTIC_COMP.OCCLUSION.HEADS)
    ours.OCCLUSION.HEADS = list(dict.fromkeys(heads))
    ours.SEMANTIC_HEAD.MERGED_THINGS = merges_things(members[stuff_runs[0]])
    ours.LOSS_WEIGHTS.PANOPTIC = 0.0  # so that it uses the greedy merge
    cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.WEIGHTS = ENSEMBLE, ""
    set_categories(cfg, categories_of(cfg))


def save_config(cfg: CfgNode) -> None:
    write_text(Path(cfg.OUTPUT_DIR) / CONFIG, CONFIG_HEADER + changed_settings(cfg))


def changed_settings(cfg: CfgNode) -> str:
    """As YAML: all our keys, and those of Detectron2's that were changed.

    Detectron2's builds know different keys, so a full dump from one does not load in another.
    """
    changed = _changed(cfg, get_cfg())
    changed["MODEL"].pop("DEVICE", None)
    changed["VERSION"] = cfg.VERSION
    return str(changed.dump(default_flow_style=None))


def _ready_for_predictor(cfg: CfgNode) -> CfgNode:
    if resizes_by_itself(cfg):
        cfg.INPUT.MIN_SIZE_TEST = 0  # or DefaultPredictor would resize first
    return cfg


def _changed(node: CfgNode, defaults: CfgNode) -> CfgNode:
    changed = CfgNode()
    for key, value in node.items():
        if value != defaults.get(key):
            is_shared_node = isinstance(value, CfgNode) and key in defaults
            changed[key] = _changed(value, defaults[key]) if is_shared_node else value
    return changed


def _run_folder(cfg: CfgNode, path: Path) -> Path | None:
    return path.parent if cfg.PANOPTIC_COMP.CLASSES.NAMES and path.name == CONFIG else None


def _find(source: Path) -> Path:
    if source == Path("starter") and not (source / CONFIG).is_file():
        return STARTER_CONFIG
    if source.is_dir():
        if not (source / CONFIG).is_file():
            raise UserError(f"{source} has no {CONFIG}. Give the OUTPUT_DIR of a training run.")
        return source / CONFIG
    for path in (source, PACKAGED_CONFIGS / source):
        if path.is_file():
            return path
    raise UserError(
        f"{source} is not a run folder, a config file, or a packaged config such as cpu/demo.yaml."
    )
