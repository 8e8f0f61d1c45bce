"""Fit the order, thresholds and erasing to labels."""

import argparse
from functools import partial
from pathlib import Path

from panoptic_comp.commands.fuse import add_semantic
from panoptic_comp.commands.label_arguments import labels_of
from panoptic_comp.commands.model_arguments import (
    MODEL,
    STUFF_MODEL,
    add_overrides,
    model_config,
)
from panoptic_comp.config.model import categories_of
from panoptic_comp.errors import UserError
from panoptic_comp.inference.calibrate import (
    calibrate_model,
    calibrate_results,
    check_replaceable,
    labelled_images,
)
from panoptic_comp.inference.result_files import ResultFiles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path = partial(parser.add_argument, type=Path)
    add_path("truth", metavar="LABELS.json", help="of images that the model did not train on")
    add_path("--out", required=True, metavar="FILE.json")
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", **MODEL)
    subject.add_argument("--results", type=Path, metavar="INSTANCES.json", help="COCO results")
    parser.add_argument("--stuff-model", **STUFF_MODEL)
    add_path("--images", metavar="DIR", help="the photographs, for a model")
    add_path("--gt-masks", metavar="DIR", help="the true PNGs")
    add_path("--instances", metavar="FILE", help="overlapping annotations, for occlusion pairs")
    parser.add_argument("--max-images", default=2000, type=int, metavar="N")
    add_semantic(parser)
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    check_replaceable(args.out)
    if args.results:
        dataset = labelled_images(labels_of(args), args.max_images)
        collages = ResultFiles(
            dataset, args.results, args.semantic, args.semantic_values, may_have_more=True
        )
        print(calibrate_results(collages, dataset, args.out, args.min_stuff_area))
        return
    if not args.images or args.semantic or args.min_stuff_area is not None:
        raise UserError(
            "--model needs --images. --semantic and --min-stuff-area go with --results."
        )
    cfg = model_config(args)
    dataset = labelled_images(labels_of(args), args.max_images, categories_of(cfg))
    print(calibrate_model(cfg, dataset, args.out))
