"""Merge any model's results into panoptic files."""

import argparse
from pathlib import Path

from panoptic_comp.commands.label_arguments import add_kinds, add_split, source_of
from panoptic_comp.data.results import NUMBERINGS
from panoptic_comp.inference.output_folder import check_out_of_the_way
from panoptic_comp.inference.result_files import ResultFiles, fuse_files, fusion_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="INSTANCES.json", help="COCO results")
    parser.add_argument("--dataset", required=True, type=Path, metavar="LABELS.json")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--order", metavar="NAME", help="or several, with commas, to vote")
    parser.add_argument("--calibration", type=Path, metavar="FILE")
    parser.add_argument("--score-threshold", type=float, metavar="SCORE", help="default: 0.5")
    add_split(parser)
    add_semantic(parser)


def add_semantic(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--semantic", type=Path, metavar="DIR", help="label PNGs, or a COCO results file")
    add(
        "--semantic-values",
        choices=NUMBERINGS,
        default="ids",
        help="category ids; indices from 0, things first; or 0 for things, then the stuff",
    )
    add(
        "--min-stuff-area",
        type=int,
        metavar="PIXELS",
        help="default: 4096; less in a small image",
    )
    add_kinds(parser)


def run(args: argparse.Namespace) -> None:
    inputs = [args.results, args.dataset, args.semantic, args.calibration]
    check_out_of_the_way([path.resolve() for path in inputs if path], args.out)
    dataset = source_of(args, args.dataset).read_images()
    settings = fusion_settings(
        dataset.categories, args.calibration, args.order, args.score_threshold
    )
    results = ResultFiles(dataset, args.results, args.semantic, args.semantic_values)
    fuse_files(dataset, results, settings, args.out, args.min_stuff_area)
