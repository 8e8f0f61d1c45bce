"""Panoptic segmentation under occlusion. Importing it registers our models with Detectron2."""

from importlib.metadata import version
from importlib.util import find_spec

if find_spec("detectron2") is None:
    raise ModuleNotFoundError(
        "panoptic-comp needs Detectron2, which is not on PyPI. Install it with "
        "`conda install -c conda-forge detectron2`, or run `make setup` in panoptic-comp's "
        "repository.",
        name="detectron2",
    )
# Not left to pip, which would replace the torch that Detectron2 was compiled against.
if [int(part) for part in version("torch").split(".")[:2]] < [2, 6]:
    raise ImportError(f"panoptic-comp needs torch 2.6 or later, and found {version('torch')}.")

from panoptic_comp.config import add_panoptic_comp_config
from panoptic_comp.data.catalog import register_dataset
from panoptic_comp.engine.configs import load_config
from panoptic_comp.engine.datasets import build_train_loader, configure_datasets
from panoptic_comp.engine.ensemble import PanopticEnsemble
from panoptic_comp.engine.mixture_fitting import fit_mixture
from panoptic_comp.engine.starter import StarterHandler
from panoptic_comp.engine.training import train
from panoptic_comp.errors import UserError
from panoptic_comp.modeling import (
    CompositionalROIHeads,
    DeformableSemSegFPNHead,
    DeformableSemSegHead,
    FusedPanopticFPN,
    HybridTaskCascadeROIHeads,
    ScoringMaskHead,
    SoftCompositionalROIHeads,
    SubjectAttentionMaskHead,
    UPSNet,
    VisibleRPN,
)

__all__ = [
    "CompositionalROIHeads",
    "DeformableSemSegFPNHead",
    "DeformableSemSegHead",
    "FusedPanopticFPN",
    "HybridTaskCascadeROIHeads",
    "PanopticEnsemble",
    "ScoringMaskHead",
    "SoftCompositionalROIHeads",
    "StarterHandler",
    "SubjectAttentionMaskHead",
    "UPSNet",
    "UserError",
    "VisibleRPN",
    "add_panoptic_comp_config",
    "build_train_loader",
    "configure_datasets",
    "fit_mixture",
    "load_config",
    "register_dataset",
    "train",
]
