"""Planning a run from a set of labels, and telling the user how it went."""

import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from panoptic_comp.config.model import categories_of
from panoptic_comp.config.settings import is_given
from panoptic_comp.data.catalog import absolute, find_registered
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.labels import Source, find_splits, read_panoptic, write_subset
from panoptic_comp.data.shapes import background_of
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json, write_json
from panoptic_comp.runs.configs import read_config
from panoptic_comp.runs.datasets import configure_datasets, source_overrides
from panoptic_comp.runs.folder import CONFIG, OWN_CALIBRATION
from panoptic_comp.runs.starter import WEIGHTS as STARTER_WEIGHTS
from panoptic_comp.training.baseline import needs_baseline_run
from panoptic_comp.training.own_data.schedule import default_steps, rate_factor
from panoptic_comp.training.own_data.scoring import RESULTS
from panoptic_comp.training.own_data.split import split_images
from panoptic_comp.training.own_data.trainer import FineTuner, check_schedule
from panoptic_comp.training.stages import train, training_config

logger = logging.getLogger(__name__)

_MINUTES = "PANOPTIC_COMP.FINE_TUNING.MINUTES"
_TRAIN_LIST, _VALIDATION_LIST = Path("split/train.txt"), Path("split/val.txt")
_SPLIT_NOTES = Path("split/notes.json")
# The most validation images: in all, and for each minute of a run on a CPU or a GPU. A photograph
# counts once more for each of its `_PIXELS_PER_IMAGE`, since it is scored at its own size.
_MAX_VALIDATION, _MIN_VALIDATION, _PER_MINUTE = 1000, 4, {"cpu": 20, "cuda": 40}
_PIXELS_PER_IMAGE = 2e6
# The validation images' predictions are all in memory at once.
_VALIDATION_BYTES = 4e9
# Images are enlarged until three quarters of the things have a side of this many pixels, by at most
# this factor.
_THING_SIDE, _MAX_ENLARGEMENT = 28, 1.25
_MEASURED_IMAGES = 24


@dataclass(frozen=True)
class FineTuned:
    """A finished run. As text, it is the closing lines of the command."""

    run: Path
    metric: str  # "thing PQ" where the only stuff is the background, and otherwise "PQ"
    score: float
    results: dict[str, Any]  # the content of `results.json`
    caveat: str
    photos: Path  # some validation images, to try the model on

    def __str__(self) -> str:
        results, parts = self.results, ""
        if self.metric == "PQ" and None not in (results["PQ_th"], results["PQ_st"]):
            parts = f" (things {results['PQ_th']:.1f}, stuff {results['PQ_st']:.1f})"
        if things := results["TP_th"] + results["FN_th"]:
            parts += f", with {results['TP_th']} of {things} things found,"
        command = ["panoptic-comp", "predict", self.photos, "--model", self.run]
        return (
            f"Report: {self.run / 'report.html'}\n"
            f"{self.metric[0].upper()}{self.metric[1:]} {self.score:.1f}{parts} on "
            f"{results['images']} validation image(s). {self.caveat}".rstrip()
            + f"\nTo predict: {shlex.join(map(str, [*command, '--out', self.run / 'predictions']))}"
        )


def fine_tune(
    data: str | Path | Source | None,
    out: str | Path,
    *,
    minutes: float | None = None,
    images: str | Path | None = None,
    things: Sequence[str] = (),
    stuff: Sequence[str] = (),
    config: str | Path | None = None,
    overrides: Sequence[Any] = (),
    resume: bool = False,
    started: float | None = None,
) -> FineTuned:
    """Fine-tune the starter model on your labels, calibrate it, and score it.

    Args:
        data: a COCO file, a YOLO `data.yaml`, a folder of labelme files, or an export's folder.
            A resumed run knows its own, and needs none.
        out: the run folder.
        minutes: the time for everything. Without it, the number of images decides.
        images: the photographs' folder, if it is not found beside the labels.
        things, stuff: class names. When only one kind is named, the rest are of the other.
        config: a config file or packaged name, in place of the starter's for this hardware.
        overrides: config keys and values in turn.
        started: the `time.monotonic()` from which `minutes` count; by default, now.
    """
    started = started or time.monotonic()
    run = Path(out).expanduser()
    if comm.get_world_size() > 1:
        raise UserError("--data trains in one process. For several, see docs/training.md.")
    if minutes is not None and not minutes > 0:
        raise UserError(f"--minutes is {minutes:g}. Give a number above 0.")
    overrides = [*overrides, *([_MINUTES, minutes] if minutes else []), "OUTPUT_DIR", run]
    if isinstance(data, str | Path):
        folder = absolute(images) if images else None
        data = Source(absolute(data), folder, kinds=ThingStuffNames(things, stuff))
    if resume and (run / CONFIG).exists():
        _check_resumable(run, data)
        config = run
    else:
        config = config or f"fine_tune/{'cpu' if _device(overrides) == 'cpu' else 'gpu'}.yaml"
        check_schedule(training_config(config, overrides, resume))
        if data is None:
            raise UserError("Give --data: a COCO file, a YOLO data.yaml, or a folder of labels.")
        overrides = _plan(config, data, overrides)
    trainer: Any = partial(FineTuner, started=started)
    return _summary(train(config, overrides, resume, trainer).cfg)


def _device(overrides: Sequence[Any]) -> str:
    return str(read_config("fine_tune/cpu.yaml", overrides).MODEL.DEVICE).partition(":")[0]


def _check_resumable(run: Path, data: Source | None) -> None:
    ours = read_config(run).PANOPTIC_COMP
    if not ours.FINE_TUNING.ENABLED:
        raise UserError(f"{run} was not started with --data. Use --config-file {run} --resume.")
    trained_on = Path(ours.DATA.TRAIN.LABELS)
    if data and absolute(_sources(data)[0].labels).resolve() != trained_on.resolve():
        raise UserError(
            f"{run} trains on {trained_on}, and not on {data.labels}. Leave out --data to go on "
            "with it, or choose another --out."
        )


def _sources(data: Source) -> tuple[Source, Source | None]:
    """The training set, and the validation set if there is one. A test set is left alone."""
    splits = find_splits(data)
    if len(splits) == 1:
        return next(iter(splits.values())), None
    if "train" not in splits:
        raise UserError(
            f"{data.labels} has no training split, only {' and '.join(splits)}. "
            "Give --data the labels to train on."
        )
    return splits["train"], splits.get("val")


def _plan(config: str | Path, data: Source, overrides: Sequence[Any]) -> list[Any]:
    """Record the split, and give all the overrides of a new run."""
    train_source, validation_source = _sources(data)
    named = source_overrides("TRAIN", train_source)
    if validation_source and "PANOPTIC_COMP.DATA.TEST.LABELS" not in overrides[::2]:
        named += source_overrides("TEST", validation_source)
    cfg = read_config(config, [*named, *overrides])
    run = Path(cfg.OUTPUT_DIR)
    _check_nothing_is_lost(run)
    cfg.DATASETS.TEST = ()
    configure_datasets(cfg)
    if needs_baseline_run(cfg):
        raise UserError(f"{config} trains a baseline first, which --data does not do.")
    training = find_registered(cfg.DATASETS.TRAIN[0])
    validation = find_registered(cfg.DATASETS.TEST[0]) if cfg.DATASETS.TEST else None
    candidates = validation.dataset.records if validation else []
    limit = _validation_limit(cfg, candidates or training.dataset.records)
    split = split_images(training.dataset.records, candidates, limit)
    scored = training if split.is_held_out or validation is None else validation

    write_json(run / _SPLIT_NOTES, {"from_training_set": split.is_held_out, "caveat": split.caveat})
    write_subset(run / _TRAIN_LIST, split.train)
    write_subset(run / _VALIDATION_LIST, split.validation)
    logger.info(
        "%d images to train on, and %d to validate, as listed in %s.",
        *(len(split.train), len(split.validation), run / _TRAIN_LIST.parent),
    )
    chosen = _input_sizes(cfg, replace(training.dataset, records=split.train))
    if cfg.MODEL.WEIGHTS == STARTER_WEIGHTS:
        known = categories_of(read_config("starter"))
        chosen["SOLVER.BASE_LR"] = cfg.SOLVER.BASE_LR * rate_factor(known, categories_of(cfg))
    if not cfg.PANOPTIC_COMP.FINE_TUNING.MINUTES:
        chosen["SOLVER.MAX_ITER"] = default_steps(len(split.train))
    return [
        *overrides,
        *(item for pair in chosen.items() if not is_given(cfg, pair[0]) for item in pair),
        *source_overrides("TRAIN", replace(training.source, subset=_TRAIN_LIST)),
        *source_overrides("TEST", replace(scored.source, subset=_VALIDATION_LIST)),
        *("PANOPTIC_COMP.FINE_TUNING.ENABLED", True),
    ]


def _check_nothing_is_lost(run: Path) -> None:
    """The notes are written first, so they mark the folder of an earlier attempt."""
    written = _TRAIN_LIST, _VALIDATION_LIST, RESULTS, OWN_CALIBRATION, "report.html"
    for path in (run / name for name in written):
        if path.exists() and not (run / _SPLIT_NOTES).exists():
            raise UserError(f"Training would overwrite your {path}. Choose another --out.")


def _validation_limit(cfg: CfgNode, records: Sequence[Record]) -> int:
    # The semantic logits have four bytes for each class, in at most one of 16 pixels.
    logits = len(categories_of(cfg)) * cfg.INPUT.MIN_SIZE_TEST * cfg.INPUT.MAX_SIZE_TEST / 4
    most = min(_MAX_VALIDATION, _VALIDATION_BYTES / max(logits, 1))
    minutes = cfg.PANOPTIC_COMP.FINE_TUNING.MINUTES or np.inf
    cost = 1 + np.mean([r["height"] * r["width"] for r in records]) / _PIXELS_PER_IMAGE
    count = minutes * _PER_MINUTE["cpu" if cfg.MODEL.DEVICE == "cpu" else "cuda"] / cost
    return int(np.clip(count, _MIN_VALIDATION, most))


def _input_sizes(cfg: CfgNode, dataset: Dataset) -> dict[str, Any]:
    """Larger ones than the config's, if the things would be too small at those."""
    keys = [f"{end}_SIZE_{use}" for end in ("MIN", "MAX") for use in ("TRAIN", "TEST")]
    if any(is_given(cfg, f"INPUT.{key}") for key in keys):
        return {}
    sides, records = [], dataset.records
    for record in records[:: -(-len(records) // _MEASURED_IMAGES)]:
        short, long = sorted([record["height"], record["width"]])
        scale = min(np.mean(cfg.INPUT.MIN_SIZE_TRAIN) / short, cfg.INPUT.MAX_SIZE_TRAIN / long)
        truth = read_panoptic(record)
        is_thing = truth.classes() < dataset.categories.num_things
        sides += (scale * np.sqrt(truth.areas()[is_thing])).tolist()
    factor = min(_THING_SIDE / np.quantile(sides, 0.25), _MAX_ENLARGEMENT) if sides else 1
    if factor <= 1:
        return {}
    sizes = {key: 32 * np.round(factor * np.array(cfg.INPUT[key]) / 32).astype(int) for key in keys}
    return {f"INPUT.{key}": size.tolist() for key, size in sizes.items()}


def _summary(cfg: CfgNode) -> FineTuned:
    run, categories = Path(cfg.OUTPUT_DIR), categories_of(cfg)
    results = read_json(run / RESULTS)
    # The background is easy, and would lift a mean over a few classes by several points.
    has_stuff = categories.num_stuff > (background_of(categories) is not None)
    by_things = not has_stuff and results["PQ_th"] is not None
    photo = Path(find_registered(cfg.DATASETS.TEST[0]).dataset.records[0]["file_name"])
    return FineTuned(
        run,
        "thing PQ" if by_things else "PQ",
        results["PQ_th" if by_things else "PQ"],
        results,
        read_json(run / _SPLIT_NOTES)["caveat"],
        photo if photo.parent in absolute(run).parents else photo.parent,
    )
