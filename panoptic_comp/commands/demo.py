"""Train and evaluate on generated scenes, in minutes on a CPU."""

import argparse
from pathlib import Path

from panoptic_comp.commands.model_arguments import (
    add_overrides,
)
from panoptic_comp.training.demo import demonstrate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default=Path("output/demo"), type=Path, metavar="DIR")
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    print(demonstrate(args.out, args.opts))
