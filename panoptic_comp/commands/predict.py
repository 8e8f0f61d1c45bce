"""Write COCO panoptic files and overlays."""

import argparse
from pathlib import Path

from panoptic_comp.commands.model_arguments import (
    MODEL,
    STUFF_MODEL,
    add_overrides,
    model_config,
)
from panoptic_comp.inference.predictor import predict_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--model", **MODEL)
    parser.add_argument("--stuff-model", **STUFF_MODEL)
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    predict_files(model_config(args), args.images, args.out)
