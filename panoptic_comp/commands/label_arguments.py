"""The arguments that name a set of labels."""

import argparse
from pathlib import Path

from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import ISCROWD_MEANINGS, Source

LABELS_HELP = "a COCO file, a YOLO data.yaml, or a folder of labelme files, an export or Cityscapes"


def add_kinds(parser: argparse.ArgumentParser) -> None:
    for kind in ("things", "stuff"):
        parser.add_argument(
            f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"classes that are {kind}"
        )
    parser.add_argument(
        "--iscrowd", choices=ISCROWD_MEANINGS, help="what that flag marks in an instances file"
    )


def add_split(parser: argparse.ArgumentParser, default: str = "val, else test, else train") -> None:
    parser.add_argument("--split", metavar="NAME", help=f"of an export; default: {default}")


def source_of(args: argparse.Namespace, labels: Path) -> Source:
    """`labels`, with whichever of the arguments about them the command has."""
    given = vars(args).get
    return Source(
        labels,
        given("images"),
        given("gt_masks"),
        given("instances"),
        ThingStuffNames(given("things", ()), given("stuff", ())),
        split=given("split") or "",
        iscrowd=given("iscrowd") or "",
    )


def labels_of(args: argparse.Namespace) -> Source:
    return source_of(args, args.truth)
