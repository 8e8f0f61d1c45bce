"""Draw the parts that a compositional model has learnt."""

import argparse
from pathlib import Path

from panoptic_comp.commands.model_arguments import (
    add_overrides,
)
from panoptic_comp.errors import UserError
from panoptic_comp.inference.inputs import find_photos
from panoptic_comp.inference.parts import write_parts
from panoptic_comp.runs.configs import load_config
from panoptic_comp.runs.saved_predictions import truth_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="RUN")
    parser.add_argument("--images", nargs="+", type=Path, help="default: the run's test images")
    parser.add_argument("--max-images", default=300, type=int, metavar="N")
    parser.add_argument("--detection", default=1, type=int, metavar="N", help="the one shown whole")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: RUN")
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args.model, [*args.opts, "TEST.AUG.ENABLED", False])
    out = args.out or args.model
    if args.images:
        photos = list(find_photos(args.images, out).values())
    else:
        try:
            photos = [Path(record["file_name"]) for record in truth_of(args.model).read().records]
        except UserError as error:
            raise UserError(
                f"The test images of {args.model} cannot be found. Give photographs with --images."
            ) from error
    print(f"Atlas: {write_parts(cfg, photos[: args.max_images], out, args.detection)}")
