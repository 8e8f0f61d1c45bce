"""What a run folder holds, and keeping it from harm."""

import logging
from itertools import count
from pathlib import Path

from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json

logger = logging.getLogger(__name__)

CONFIG = "config.yaml"
CONFIG_HEADER = "# Written by panoptic-comp.\n"
POINTER = "last_checkpoint"
BASELINE = "baseline"
TRAINING_IMAGES = "training_images.json"
OWN_CALIBRATION = "calibration.json"
# In a calibration file: whether it was fitted to the latest weights of the run that holds it.
USE_BY_DEFAULT = "use_by_default"
# The checkpoint with a fitted mixture, and heads that have not yet been trained.
UNTRAINED = "model_start"
FINAL = "model_final"


def last_checkpoint(run: Path) -> Path | None:
    """The one that the pointer names or, without a pointer, the latest by its name."""
    if (run / POINTER).is_file():
        return run / (run / POINTER).read_text().strip()
    # Steps are padded with zeros, and "final" sorts after them.
    paths = sorted(run.glob("model_*.pth"), key=lambda path: (path.stem != UNTRAINED, path))
    return paths[-1] if paths else None


def is_latest(run: Path, weights: str) -> bool:
    latest = last_checkpoint(run)
    return bool(latest and latest.resolve() == Path(weights).resolve())


def own_calibration(run: Path) -> Path | None:
    """The run's calibration file, unless it is for something else, such as an ensemble."""
    path = run / OWN_CALIBRATION
    if not (path.is_file() and b"calibration_format_version" in path.read_bytes()):
        return None
    content = read_json(path)
    return path if content.get(USE_BY_DEFAULT, not content.get("ensemble")) else None


def set_calibration_aside(run: Path, in_use: str = "") -> None:
    """Rename the run's calibration, as the weights have changed; not if the config names it."""
    if (path := own_calibration(run)) and path.resolve() != Path(in_use).resolve():
        names = (path.with_stem(f"calibration_old_{number}") for number in count(1))
        old = path.rename(next(name for name in names if not name.exists()))
        if (picture := path.with_suffix(".png")).exists():
            picture.rename(old.with_suffix(".png"))
        logger.warning("The calibration fits earlier weights, and is now %s. Calibrate again.", old)


def check_safe_to_train(run: Path, resume: bool) -> None:
    if resume and not ((run / CONFIG).exists() or last_checkpoint(run)):
        raise UserError(
            f"{run} holds no run to resume. Check OUTPUT_DIR or, to start a new run, leave out "
            "--resume."
        )
    if not resume and (last_checkpoint(run) or last_checkpoint(run / BASELINE)):
        raise UserError(
            f"{run} already holds a run. Continue it with --resume, or choose another OUTPUT_DIR."
        )
    config = run / CONFIG
    if config.exists() and not config.read_bytes().startswith(CONFIG_HEADER.strip().encode()):
        raise UserError(f"Training would overwrite your {config}. Choose another OUTPUT_DIR.")
