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

# These need no Detectron2, and are imported on first use so that commands start quickly.
_MODULE_OF = {
    "Calibration": "fusion.calibration_file",
    "GreedyMerge": "fusion.greedy",
    "PanopticHead": "fusion.panoptic_head",
    "Predictor": "inference.predictor",
    "Scene": "inference.scene",
    "SceneSegment": "inference.scene",
    "read_calibration": "fusion.calibration_file",
}
if TYPE_CHECKING:
    from panoptic_comp.fusion.calibration_file import Calibration as Calibration
    from panoptic_comp.fusion.calibration_file import read_calibration as read_calibration
    from panoptic_comp.fusion.greedy import GreedyMerge as GreedyMerge
    from panoptic_comp.fusion.panoptic_head import PanopticHead as PanopticHead
    from panoptic_comp.inference.predictor import Predictor as Predictor
    from panoptic_comp.inference.scene import Scene as Scene
    from panoptic_comp.inference.scene import SceneSegment as SceneSegment

# Exported models run where there is no Detectron2, and the command line imports only what its
# subcommand needs, because torch takes seconds to load.
if TYPE_CHECKING or (find_spec("detectron2") and Path(sys.argv[0]).name != "panoptic-comp"):
    from panoptic_comp.plugin import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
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
