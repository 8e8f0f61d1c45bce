"""The arguments that name a set of labels."""

import argparse

from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source


def add_kinds(parser: argparse.ArgumentParser) -> None:
    for kind in ("things", "stuff"):
        parser.add_argument(
            f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"classes that are {kind}"
        )


def labels_of(args: argparse.Namespace) -> Source:
    kinds = ThingStuffNames(args.things, args.stuff)
    return Source(args.truth, args.images, args.gt_masks, args.instances, kinds)
