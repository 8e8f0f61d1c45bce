"""Score a COCO panoptic result file."""

import argparse
from pathlib import Path

from panoptic_comp.commands.label_arguments import LABELS_HELP, labels_of
from panoptic_comp.commands.scoring_arguments import add_scoring, check_outputs
from panoptic_comp.data.labels import require_photos
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.files import write_json
from panoptic_comp.report.table import format_results
from panoptic_comp.runs.saved_predictions import predictions_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truth", type=Path, metavar="LABELS", help=LABELS_HELP)
    parser.add_argument("predictions", type=Path, metavar="PRED.json")
    parser.add_argument("--pred-masks", type=Path, metavar="DIR", help="the predicted PNGs")
    add_scoring(parser)


def run(args: argparse.Namespace) -> None:
    truth = labels_of(args)
    check_outputs(args, truth, args.predictions)
    file = score_file(truth, predictions_of(args.predictions), args.pred_masks)
    print(format_results(file.results))
    if args.json:
        write_json(args.json, file.results, indent=1)
    if args.report:
        require_photos(file.truth, truth)
        # Only the report needs the drawing libraries, which take a while to import.
        from panoptic_comp.report.page import write_report

        print(f"Report: {write_report(args.report, [str(args.predictions)], [file])}")
