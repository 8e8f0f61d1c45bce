"""Configs from files and run folders, and back."""

import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.modeling import META_ARCH_REGISTRY, PanopticFPN

from panoptic_comp.config.fusion import (
    CALIBRATION,
    ERASE_BELOW,
    SCORE_THRESH,
    asks_for_greedy_merge,
)
from panoptic_comp.config.model import (
    ENSEMBLE,
    categories_of,
    merges_things,
    meta_architecture,
    resizes_by_itself,
    set_categories,
)
from panoptic_comp.config.settings import assign, default_config, flatten, is_chosen, is_given
from panoptic_comp.config.training import WARMUP_ITERS
from panoptic_comp.data.catalog import builtin_files, is_ours, register_classes
from panoptic_comp.errors import UserError
from panoptic_comp.files import write_text
from panoptic_comp.modeling.meta_arch.merger_config import AREA_KEYS, check_merger_settings
from panoptic_comp.modeling.meta_arch.upsnet import FusedPanopticFPN
from panoptic_comp.runs.config_files import PACKAGED_CONFIGS as PACKAGED_CONFIGS
from panoptic_comp.runs.config_files import STARTER_CONFIG as STARTER_CONFIG
from panoptic_comp.runs.config_files import (
    find_config,
    is_written_by_trainer,
    merge_file,
    own_settings,
)
from panoptic_comp.runs.datasets import GENERATED, configure_datasets
from panoptic_comp.runs.folder import (
    CONFIG,
    CONFIG_HEADER,
    UNTRAINED,
    is_latest,
    last_checkpoint,
    own_calibration,
)
from panoptic_comp.runs.idle_settings import check_part_settings
from panoptic_comp.runs.stock_classes import stock_categories
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)

STARTER_CALIBRATION = STARTER_CONFIG.with_name("calibration.json")


def load_config(source: str | Path | CfgNode, overrides: Sequence[Any] = ()) -> CfgNode:
    """A config that is ready for `DefaultPredictor` or `build_model`.

    Args:
        source: a run folder or "starter", which bring their classes, weights and calibration and
            need no dataset; or a config file, a packaged name or a `CfgNode`, whose classes are
            those of its dataset. Stock configs and the stock trainer's folders also work.
        overrides: keys and values in turn, as on the command line.
    """
    cfg = read_config(source, overrides)
    needs_dataset = not cfg.PANOPTIC_COMP.CLASSES.NAMES and _reads_our_datasets(cfg)
    if needs_dataset:
        configure_datasets(cfg)
    if not isinstance(source, CfgNode):
        # Many stock configs share the default OUTPUT_DIR, so its checkpoint may be another's.
        if run_folder(source) or (cfg.PANOPTIC_COMP.CLASSES.NAMES and not needs_dataset):
            use_trained_weights(cfg, source, overrides)
        use_own_calibration(cfg, source)
        join_ensemble(cfg, source, overrides)
    if not cfg.PANOPTIC_COMP.CLASSES.NAMES:
        set_categories(cfg, stock_categories(cfg))
    if not needs_dataset:
        # DefaultPredictor takes its metadata from the first test set. Runs with other classes must
        # not share that name.
        classes = categories_of(cfg), merges_things(cfg)
        name = f"panoptic_comp_run_{zlib.crc32(repr(classes).encode()):08x}"
        register_classes(name, *classes)
        if "DATASETS.TEST" not in overrides[::2]:
            cfg.DATASETS.TEST = (name,)
    check_merger_settings(cfg)
    if resizes_by_itself(cfg):
        cfg.INPUT.MIN_SIZE_TEST = 0  # DefaultPredictor would otherwise resize first.
    return cfg


def read_config(source: str | Path | CfgNode, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config as written, without looking at any dataset."""
    cfg = default_config()
    if not torch.cuda.is_available():
        assign(cfg, "MODEL.DEVICE", "cpu", given=False)
    if isinstance(source, CfgNode):
        _merge_node(cfg, source)
    else:
        merge_file(cfg, find_config(source))
        if run := run_folder(source):
            cfg.OUTPUT_DIR = str(run)  # The folder may have moved.
        if is_starter(source):
            assign(cfg, CALIBRATION, STARTER_CALIBRATION, given=False)
    if not torch.cuda.is_available() and cfg.MODEL.DEVICE.startswith("cuda"):
        cfg.MODEL.DEVICE = "cpu"
    _apply(cfg, overrides)
    overruling = SCORE_THRESH, ERASE_BELOW, WARMUP_ITERS
    cfg.PANOPTIC_COMP.CHOSEN = [key for key in overruling if is_chosen(cfg, key)]
    _check_device(cfg.MODEL.DEVICE)
    if cfg.MODEL.META_ARCHITECTURE not in META_ARCH_REGISTRY:
        raise UserError(
            f'MODEL.META_ARCHITECTURE is "{cfg.MODEL.META_ARCHITECTURE}", which is not registered. '
            f"Choose from: {', '.join(name for name, _ in META_ARCH_REGISTRY)}."
        )
    if cfg.PANOPTIC_COMP.CLASSES.COCO and not cfg.PANOPTIC_COMP.CLASSES.NAMES:
        set_categories(cfg, Categories.from_coco(COCO_CATEGORIES))
    _fuse_if_needed(cfg)
    if cfg.TEST.DETECTIONS_PER_IMAGE == 0:
        raise UserError("TEST.DETECTIONS_PER_IMAGE is 0. Give 1 or more, or -1 for no limit.")
    # A `CfgNode` may have idle keys from a packaged base, and an ensemble has several models.
    if not (isinstance(source, CfgNode) or is_ensemble(cfg)):
        check_part_settings(cfg, {*own_settings(find_config(source)), *overrides[::2]})
    return cfg


def is_starter(source: str | Path) -> bool:
    return find_config(source) == STARTER_CONFIG


def is_ensemble(cfg: CfgNode) -> bool:
    return any(cfg.PANOPTIC_COMP.ENSEMBLE.values())


def run_folder(source: str | Path) -> Path | None:
    """The output folder, of our trainer or of Detectron2's, that `source` stands for."""
    path = find_config(source)
    return path.parent if path.name == CONFIG and is_written_by_trainer(path) else None


def use_trained_weights(cfg: CfgNode, source: str | Path, overrides: Sequence[Any]) -> None:
    """Point MODEL.WEIGHTS at the run's latest checkpoint, unless the overrides name weights.

    The run is the one that `source` belongs to, or else OUTPUT_DIR if that holds one.
    """
    if "MODEL.WEIGHTS" in overrides[::2] or is_starter(source):
        return
    run = run_folder(source)
    checkpoint = last_checkpoint(run or Path(cfg.OUTPUT_DIR))
    if checkpoint and checkpoint.stem != UNTRAINED:
        cfg.MODEL.WEIGHTS = str(checkpoint)
    elif run or checkpoint:
        raise UserError(
            f"{run or cfg.OUTPUT_DIR} has no trained checkpoint yet. Continue it with --resume."
        )


def use_own_calibration(cfg: CfgNode, source: str | Path) -> None:
    """Take the calibration that was made for the run's latest weights, unless one is given."""
    if is_given(cfg, CALIBRATION) or is_starter(source):
        return
    run, named = run_folder(source) or Path(cfg.OUTPUT_DIR), cfg.PANOPTIC_COMP.FUSION.CALIBRATION
    is_own_model = is_latest(run, cfg.MODEL.WEIGHTS) and not is_ensemble(cfg)
    if is_own_model and (path := own_calibration(run)):
        logger.info("Using the calibration %s", path)
        assign(cfg, CALIBRATION, path, given=False)
    elif named and not Path(named).exists() and (moved := run / Path(named).name).exists():
        assign(cfg, CALIBRATION, moved, given=False)
    _fuse_if_needed(cfg)


def join_ensemble(cfg: CfgNode, source: str | Path, overrides: Sequence[Any]) -> None:
    """If the config names further runs, make it that of their ensemble with the run `source`."""
    ours = cfg.PANOPTIC_COMP
    if not is_ensemble(cfg):
        return
    runs = [Path(run).expanduser() for run in (source, *ours.ENSEMBLE.RUNS)]
    stuff_runs = [Path(run).expanduser() for run in ours.ENSEMBLE.STUFF_RUNS] or runs
    members = {run: read_config(run) for run in (*runs, *stuff_runs)}
    for run, member in members.items():
        if not run_folder(run) or "MODEL.WEIGHTS" in overrides[::2]:
            raise UserError(f"An ensemble takes run folders with their own weights: see {run}.")
        if not member.PANOPTIC_COMP.CLASSES.NAMES:
            raise UserError(f"An ensemble takes runs that panoptic-comp trained: see {run}.")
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
    ours.LOSS_WEIGHTS.PANOPTIC = 0.0  # An ensemble uses the greedy merge.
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


def _changed(node: CfgNode, defaults: CfgNode) -> CfgNode:
    changed = CfgNode()
    for key, value in node.items():
        if value != defaults.get(key):
            is_shared_node = isinstance(value, CfgNode) and key in defaults
            changed[key] = _changed(value, defaults[key]) if is_shared_node else value
    return changed


def _merge_node(cfg: CfgNode, node: CfgNode) -> None:
    """Copy a user's config. Keys that their own project added come along."""
    if isinstance(node, type(cfg)):
        cfg.update(node.clone())
        cfg.defrost()
        return
    defaults = dict(flatten(cfg))
    for key, value in flatten(node.clone()):
        *sections, name = key.split(".")
        section = cfg
        for part in sections:
            section = section.setdefault(part, type(cfg)())
        if key in AREA_KEYS:
            section.update({name: value})  # It may come from a packaged config, and not the user.
        elif key not in defaults or value != defaults[key]:
            section[name] = value


def _apply(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    try:
        if joined := [key for key in overrides[::2] if "=" in str(key)]:
            raise UserError(f"write {joined[0]} with a space in place of the =.")
        for key, value in zip(overrides[::2], overrides[1::2], strict=False):
            assign(cfg, str(key), value)
        if len(overrides) % 2:
            raise UserError(f"{overrides[-1]} has no value.")
    except UserError as error:
        raise UserError(f"Cannot apply the settings given as KEY VALUE: {error}") from error


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(
            f'MODEL.DEVICE is "{name}". Write cuda for a GPU, or cpu, or leave the setting out.'
        ) from error
    backend: Any = getattr(torch, device.type, None)
    count = backend.device_count() if hasattr(backend, "device_count") else 0
    if (device.index or 0) >= count:
        raise UserError(
            f"MODEL.DEVICE is {name}, and {count or 'no'} such GPU can be used. "
            "Leave the setting out."
        )


def _reads_our_datasets(cfg: CfgNode) -> bool:
    """False for a stock model on datasets that only Detectron2 knows."""
    data, names = cfg.PANOPTIC_COMP.DATA, (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST)
    builtin = {*builtin_files(), *GENERATED}
    has_files = any(data.TRAIN.values()) or any(data.TEST.values())
    return has_files or not merges_things(cfg) or any(n in builtin or is_ours(n) for n in names)


def _fuse_if_needed(cfg: CfgNode) -> None:
    """A stock PanopticFPN gets our merge when a setting needs it. Other stock models cannot."""
    architecture, name = meta_architecture(cfg), cfg.MODEL.META_ARCHITECTURE
    extras = asks_for_greedy_merge(cfg), cfg.PANOPTIC_COMP.OCCLUSION.HEADS, cfg.TEST.AUG.ENABLED
    if hasattr(architecture, "evidence") or not any(extras):
        return
    if architecture is PanopticFPN:
        cfg.MODEL.META_ARCHITECTURE = FusedPanopticFPN.__name__
    elif issubclass(architecture, PanopticFPN) and asks_for_greedy_merge(cfg):
        raise UserError(
            f"{name} has its own merge, so PANOPTIC_COMP.FUSION has no effect on it. Set "
            f'{CALIBRATION} "" and leave the other keys out, or derive it from FusedPanopticFPN.'
        )
    elif cfg.TEST.AUG.ENABLED:
        raise UserError(f"{name} has no test-time augmentation here. Set TEST.AUG.ENABLED False.")
