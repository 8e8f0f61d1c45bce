"""Compare two runs or result files, with intervals."""

import argparse
from dataclasses import replace
from pathlib import Path

from panoptic_comp.commands.label_arguments import labels_of, source_of
from panoptic_comp.commands.scoring_arguments import add_scoring, check_outputs
from panoptic_comp.data.labels import require_photos
from panoptic_comp.files import write_json
from panoptic_comp.report.page import write_report
from panoptic_comp.report.table import format_comparison
from panoptic_comp.runs.compare import compare_models
from panoptic_comp.runs.saved_predictions import truth_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", type=Path, metavar="A")
    parser.add_argument("second", type=Path, metavar="B")
    parser.add_argument(
        "--gt", dest="truth", type=Path, metavar="LABELS", help="default: the runs' test set"
    )
    add_scoring(parser)


def run(args: argparse.Namespace) -> None:
    if args.truth:
        truth = labels_of(args)
    else:
        # The runs give their test set, and whatever flags are given overrule its details.
        saved = truth_of(args.first, args.second)
        flags = vars(source_of(args, saved.labels))
        truth = replace(saved, **{name: value for name, value in flags.items() if value})
    check_outputs(args, truth, args.first, args.second)
    files, differences = compare_models(args.first, args.second, truth)
    results = [file.results for file in files]
    print(f"A: {args.first}\nB: {args.second}\n")
    print(format_comparison(results[0], results[1], differences))
    if args.json:
        write_json(args.json, {"differences": differences, "A": results[0], "B": results[1]}, 1)
    if args.report:
        require_photos(files[0].truth, truth)
        names = [str(args.first), str(args.second)]
        print(f"Report: {write_report(args.report, names, files, differences)}")
