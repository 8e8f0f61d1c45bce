"""List a dataset's problems and classes, and draw samples."""

import argparse
import sys
from functools import partial
from pathlib import Path

from panoptic_comp.commands.label_arguments import LABELS_HELP, add_kinds, add_split, source_of
from panoptic_comp.data.checks import check_splits, find_leaks
from panoptic_comp.report.dataset_sheet import format_findings, report_leaks, write_sheet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=Path)
    add("labels", metavar="LABELS", help=LABELS_HELP)
    add("--images", metavar="DIR", help="the photographs, if not near the labels")
    add("--masks", dest="gt_masks", metavar="DIR", help="a panoptic file's PNGs")
    add("--out", default=Path("output/check"), metavar="DIR")
    add_split(parser, default="all of them")
    add_kinds(parser)


def run(args: argparse.Namespace) -> None:
    splits = check_splits(source_of(args, args.labels))
    for number, (name, findings) in enumerate(splits.items()):
        if len(splits) > 1:
            print(f"\n{name}:")
        print(format_findings(findings))
        if findings.sound.records:
            sheet = args.out / f"sample_overlays{f'_{name}' if number else ''}.jpg"
            print(f"Sample overlays: {write_sheet(findings.sound, sheet)}")
    if leaks := find_leaks({name: findings.sound for name, findings in splits.items()}):
        print(f"\n{report_leaks(leaks, args.out / 'copies.tsv')}")
    elif len(splits) > 1:
        print("\nNo photograph has a copy in another split.")
    if any(findings.problems.errors for findings in splits.values()):
        sys.exit(1)
