"""What a run folder holds, and keeping it from harm."""

from pathlib import Path

from panoptic_comp.errors import UserError

CONFIG = "config.yaml"
CONFIG_HEADER = "# Written by panoptic-comp.\n"
POINTER = "last_checkpoint"
BASELINE = "baseline"
# The checkpoint with a fitted mixture, and heads that have not yet been trained.
UNTRAINED = "model_start"


def last_checkpoint(run: Path) -> Path | None:
    """The one that the pointer names or, without a pointer, the latest by its name."""
    if (run / POINTER).is_file():
        return run / (run / POINTER).read_text().strip()
    # Steps are padded with zeros, and "final" sorts after them.
    paths = sorted(run.glob("model_*.pth"), key=lambda path: (path.stem != UNTRAINED, path))
    return paths[-1] if paths else None


def check_safe_to_train(run: Path, resume: bool) -> None:
    if not resume and (last_checkpoint(run) or last_checkpoint(run / BASELINE)):
        raise UserError(
            f"{run} already holds a run. Continue it with --resume, or choose another OUTPUT_DIR."
        )
    config = run / CONFIG
    if config.exists() and not config.read_bytes().startswith(CONFIG_HEADER.strip().encode()):
        raise UserError(f"Training would overwrite your {config}. Choose another OUTPUT_DIR.")
