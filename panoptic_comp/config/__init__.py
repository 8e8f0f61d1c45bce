"""Our config keys, which all lie under `PANOPTIC_COMP`."""

from importlib.metadata import version

from detectron2.config import CfgNode

from panoptic_comp.config.data import add_data_keys
from panoptic_comp.config.fusion import add_fusion_keys
from panoptic_comp.config.model import add_model_keys
from panoptic_comp.config.training import add_training_keys
from panoptic_comp.errors import require_libraries

# pip is not asked to check these, as it would replace what Detectron2's environment has.
for _package, _least in {"torch": (2, 6), "timm": (1, 0)}.items():
    if tuple(map(int, version(_package).split(".")[:2])) < _least:
        raise ImportError(
            f"panoptic-comp needs {_package} {_least[0]}.{_least[1]} or later, and found "
            f"{version(_package)}. Upgrade it."
        )
require_libraries()

FORMAT_VERSION = 1


def add_panoptic_comp_config(cfg: CfgNode) -> None:
    """Add `cfg.PANOPTIC_COMP`, with the thesis's values for COCO."""
    ours = cfg.PANOPTIC_COMP = CfgNode()
    # The version of the layout of run folders and checkpoints.
    ours.FORMAT_VERSION = FORMAT_VERSION
    # In a run's config.yaml: those of its values that the user chose, where that matters later.
    ours.CHOSEN = []
    add_data_keys(ours)
    add_model_keys(ours)
    add_fusion_keys(ours)
    add_training_keys(ours)
