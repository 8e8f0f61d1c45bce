"""The error that users are meant to read, and the messages for faults of their machine."""

import errno
from importlib.metadata import version
from importlib.util import find_spec

# pip is not asked for these, by module and package: it would upgrade NumPy for them, or overwrite
# another OpenCV, and so break the environment that Detectron2 works in.
LIBRARIES = {"cv2": "opencv-python-headless", "scipy": "scipy", "sklearn": "scikit-learn"}


class UserError(ValueError):
    """A fault in the user's files or settings. The message names the file, cause and fix."""


def full_disk(error: BaseException | None, target: str = "the output") -> str | None:
    """The message, if a full disk is behind `error`. Libraries often raise their own on top."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"the disk is full: cannot write {error.filename or target} "
                f"({error.strerror}). Free some space and run the command again; add --resume to "
                "continue a training run."
            )
        error = error.__cause__ or error.__context__
    return None


def require_libraries() -> None:
    if missing := [module for module in LIBRARIES if not find_spec(module)]:
        packages = " ".join(LIBRARIES[module] for module in missing)
        raise ModuleNotFoundError(
            "panoptic-comp needs more libraries. This installs them and keeps your NumPy:\n"
            f"pip install {packages} numpy=={version('numpy')}",
            name=missing[0],
        )
