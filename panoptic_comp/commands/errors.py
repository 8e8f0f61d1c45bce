"""Ending a command on a user's mistake with a short message, and no traceback."""

import errno
import logging
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from panoptic_comp.errors import LIBRARIES, UserError, full_disk, require_libraries

_BAD_PATH = {
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST),
    *(errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP),
}


def without_traceback(work: Callable[[], object]) -> None:
    # A full disk also fails the log, TensorBoard's thread and files that are closed at exit.
    logging.raiseExceptions = False
    threading.excepthook = partial(_unless_disk_is_full, threading.excepthook)
    sys.unraisablehook = partial(_unless_disk_is_full, sys.unraisablehook)
    try:
        work()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if not (message := full_disk(error) or _explain(error)):
            raise
        sys.exit(f"Error: {message}")


def _explain(error: Exception) -> str | None:
    if isinstance(error, UserError):
        # A data loader's worker puts its traceback in front of the message.
        return str(error).rpartition("UserError: ")[2].strip()
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"{error.filename} does not exist. Check the path, or restore the file."
    if isinstance(error, OSError) and error.errno in _BAD_PATH:
        return f"cannot use {error.filename}: {error.strerror}. Choose another path."
    if isinstance(error, KeyError) and "registry!" in str(error):  # Detectron2's registries say so.
        return f"{error.args[0]} Check that name in the config."
    if isinstance(error, ModuleNotFoundError) and error.name in LIBRARIES:
        try:
            require_libraries()
        except ModuleNotFoundError as all_missing:
            return str(all_missing)
    if isinstance(error, ModuleNotFoundError) and error.name in ("detectron2", "torch"):
        return "this command needs Detectron2: conda install -c conda-forge detectron2"
    if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("onnx"):
        return f"this command needs {error.name}: pip install {error.name}"
    return None


def _unless_disk_is_full(usual_hook: Callable[[Any], object], failure: Any) -> None:
    if not full_disk(failure.exc_value):
        usual_hook(failure)
