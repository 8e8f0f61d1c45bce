"""List a dataset's problems and classes, and draw samples."""

import argparse
import sys
from pathlib import Path

from panoptic_comp.commands.label_arguments import add_kinds, source_of
from panoptic_comp.data.checks import check_everything
from panoptic_comp.report.dataset_sheet import format_findings, write_sheet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, metavar="LABELS.json", help="or a Cityscapes split")
    parser.add_argument("--images", type=Path, metavar="DIR")
    parser.add_argument(
        "--masks", dest="gt_masks", type=Path, metavar="DIR", help="a panoptic file's PNGs"
    )
    parser.add_argument("--out", default=Path("output/check"), type=Path, metavar="DIR")
    add_kinds(parser)


def run(args: argparse.Namespace) -> None:
    source = source_of(args, args.labels)
    findings = check_everything(source)
    print(format_findings(findings))
    if findings.sound.records:
        print(f"Sample overlays: {write_sheet(findings.sound, args.out)}")
    if findings.problems.errors:
        sys.exit(1)
