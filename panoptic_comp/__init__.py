"""Panoptic segmentation under occlusion. Importing it registers our models with Detectron2."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from panoptic_comp.errors import UserError as UserError
from panoptic_comp.structures import Categories as Categories
from panoptic_comp.structures import Evidence as Evidence
from panoptic_comp.structures import Panoptic as Panoptic
from panoptic_comp.structures import Segment as Segment

# Exported models run where there is no Detectron2, and the command line imports only what its
# subcommand needs, because torch takes seconds to load.
if TYPE_CHECKING or (find_spec("detectron2") and Path(sys.argv[0]).name != "panoptic-comp"):
    from panoptic_comp.plugin import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("_") or find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not find_spec("detectron2"):
        raise ModuleNotFoundError(
            f"panoptic_comp.{name} needs Detectron2, which is not on PyPI. Install it with "
            "`conda install -c conda-forge detectron2`, or run `make setup` in panoptic-comp's "
            "repository.",
            name="detectron2",
        )
    return getattr(import_module("panoptic_comp.plugin"), name)
