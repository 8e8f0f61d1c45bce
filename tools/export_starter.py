"""Make a run on a frozen timm backbone the packaged starter model.

python tools/export_starter.py RUN CALIBRATION.json
"""

import argparse
from pathlib import Path

from detectron2.config import get_cfg
from safetensors.torch import save_file

from panoptic_comp import add_panoptic_comp_config, load_config
from panoptic_comp.files import write_text
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.runs.configs import STARTER_CALIBRATION, STARTER_CONFIG, changed_settings
from panoptic_comp.runs.starter import FROZEN, LAYERS, WEIGHTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("calibration", type=Path)
    args = parser.parse_args()
    cfg, defaults = load_config(args.run), get_cfg()
    add_panoptic_comp_config(defaults)
    if not (cfg.PANOPTIC_COMP.TIMM.FREEZE and cfg.PANOPTIC_COMP.TIMM.PRETRAINED):
        parser.error("The run must have a pretrained timm backbone, frozen.")
    weights = Checkpoint(cfg.MODEL.WEIGHTS).weights
    trained = {key: value for key, value in weights.items() if not key.startswith(FROZEN)}

    # The package keeps nothing of where or how the run was trained.
    cfg.DATASETS, cfg.SOLVER = defaults.DATASETS, defaults.SOLVER
    for section in ("DATA", "FINE_TUNING", "FUSION"):
        cfg.PANOPTIC_COMP[section] = defaults.PANOPTIC_COMP[section]
    cfg.DATALOADER.NUM_WORKERS = 0
    cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = WEIGHTS, "output/starter"
    header = "# Written by tools/export_starter.py. docs/starter.md describes the model.\n"
    write_text(STARTER_CONFIG, header + changed_settings(cfg))
    write_text(STARTER_CALIBRATION, args.calibration.read_text())
    save_file({key: value.half().contiguous() for key, value in trained.items()}, LAYERS)
    print(f"Wrote {LAYERS}: {LAYERS.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
