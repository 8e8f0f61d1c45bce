"""List a dataset's problems and classes, and draw samples."""

import argparse
import sys
from pathlib import Path

from panoptic_comp.commands.label_arguments import add_kinds
from panoptic_comp.data.checks import check_everything
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source
from panoptic_comp.errors import UserError
from panoptic_comp.report.dataset_sheet import format_findings, write_sheet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS.json", help="or a Cityscapes split")
    parser.add_argument("--images", required=True, type=Path, metavar="DIR")
    parser.add_argument("--masks", type=Path, metavar="DIR", help="a panoptic file's PNGs")
    parser.add_argument("--out", default=Path("output/check"), type=Path, metavar="DIR")
    add_kinds(parser)


def run(args: argparse.Namespace) -> None:
    if not args.images.is_dir():
        raise UserError(f"{args.images} is not a folder. Give --images the photographs' folder.")
    source = Source(
        args.labels, args.images, args.masks, kinds=ThingStuffNames(args.things, args.stuff)
    )
    findings = check_everything(source)
    print(format_findings(findings))
    if findings.sound.records:
        print(f"Sample overlays: {write_sheet(findings.sound, args.out)}")
    if findings.problems.errors:
        sys.exit(1)
