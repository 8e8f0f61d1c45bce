"""Reading JSON, knowing our own results, and writing so that a crash never leaves half a file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from panoptic_comp.errors import UserError

# This file tells a folder of our results, which we may write to again, from a user's labels.
RESULTS_MARKER = ".panoptic-comp"
RESULT_NAMES = ("panoptic.json", "panoptic", "overlays")
# A training run's log has a JSON object on each line, so it is no valid JSON file.
METRICS = "metrics.json"


def is_result(path: Path) -> bool:
    """Whether `predict`, `fuse` or `complete` wrote this file or folder."""
    return path.name in RESULT_NAMES and (path.parent / RESULTS_MARKER).exists()


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=object_hook)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # A failed write does not name its file.
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(content, indent=indent, allow_nan=False) + "\n")
