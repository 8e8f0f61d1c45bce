"""The arguments that name a model and its settings."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectron2.config import CfgNode

RUNS: dict[str, Any] = {"action": "append", "metavar": "RUN"}
MODEL = {**RUNS, "help": "a training run's folder; repeat it for an ensemble"}
STUFF_MODEL = {**RUNS, "help": "take the stuff from this run, and only things from --model"}


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--opts", nargs="+", default=[], metavar="KEY VALUE", help="config overrides"
    )


def model_config(args: argparse.Namespace) -> "CfgNode":
    # Imported here, since an exported model runs without Detectron2.
    from panoptic_comp.runs.configs import STARTER_CONFIG, load_config

    (first, *others), overrides = args.model or [STARTER_CONFIG], list(args.opts)
    for key, runs in (("RUNS", others), ("STUFF_RUNS", args.stuff_model)):
        overrides += [f"PANOPTIC_COMP.ENSEMBLE.{key}", runs] if runs else []
    return load_config(first, overrides)
