"""Write a model as one ONNX file."""

import argparse
import logging
from pathlib import Path

from panoptic_comp.commands.model_arguments import add_overrides
from panoptic_comp.modeling.meta_arch.merger_config import set_score_threshold
from panoptic_comp.runs.configs import load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="RUN", help='a run folder, or "starter"')
    parser.add_argument("--out", required=True, type=Path, metavar="MODEL.onnx")
    parser.add_argument("--score-threshold", type=float, metavar="SCORE", help="for all classes")
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    from panoptic_comp.inference.export import export_model  # --help works without the extra

    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    cfg = load_config(args.model, args.opts)
    if args.score_threshold is not None:
        set_score_threshold(cfg, args.score_threshold)
    export_model(cfg, args.out)
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.0f} MB")
