"""The public names that need Detectron2. `panoptic_comp` offers them all."""

from panoptic_comp.config import add_panoptic_comp_config
from panoptic_comp.data.catalog import register_dataset
from panoptic_comp.inference.ensemble import PanopticEnsemble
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
from panoptic_comp.runs.configs import load_config
from panoptic_comp.runs.datasets import build_train_loader, configure_datasets
from panoptic_comp.runs.starter import StarterHandler
from panoptic_comp.training.mixture_fitting import fit_mixture, fit_mixture_to_batches
from panoptic_comp.training.own_data.command import fine_tune
from panoptic_comp.training.stages import train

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
    "VisibleRPN",
    "add_panoptic_comp_config",
    "build_train_loader",
    "configure_datasets",
    "fine_tune",
    "fit_mixture",
    "fit_mixture_to_batches",
    "load_config",
    "register_dataset",
    "train",
]
