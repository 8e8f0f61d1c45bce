"""The arguments that `evaluate` and `compare` share."""

import argparse
from functools import partial
from pathlib import Path

from panoptic_comp.commands.label_arguments import add_kinds, add_split
from panoptic_comp.data.labels import Source, find_splits
from panoptic_comp.errors import UserError
from panoptic_comp.runs.saved_predictions import predictions_of


def add_scoring(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=Path)
    add("--gt-masks", metavar="DIR", help="the true PNGs")
    add("--instances", metavar="FILE", help="COCO instances, for AP")
    add("--json", metavar="FILE", help="save all the scores")
    add("--report", metavar="DIR", help="write report.html there")
    add("--images", metavar="DIR", help="the photographs, if not near the labels")
    add_split(parser)
    add_kinds(parser)


def check_outputs(args: argparse.Namespace, truth: Source, *models: Path) -> None:
    if not (args.json and args.json.exists()):
        return
    inputs = [truth.labels, truth.instances, *map(predictions_of, models)]
    inputs += [split.labels for split in find_splits(truth).values()]
    if args.json.resolve() in [path.resolve() for path in inputs if path]:
        raise UserError(f"--json would overwrite the input {args.json}. Choose another file.")
