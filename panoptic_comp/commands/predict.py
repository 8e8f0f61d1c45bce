"""Write COCO panoptic files and overlays."""

import argparse
import os
from functools import partial
from pathlib import Path

from panoptic_comp.commands.label_arguments import add_split
from panoptic_comp.commands.model_arguments import RUNS, STUFF_MODEL, add_overrides
from panoptic_comp.data.labels import Source
from panoptic_comp.errors import UserError
from panoptic_comp.inference.inputs import PHOTO_SUFFIXES, VIDEO_SUFFIXES, find_photos
from panoptic_comp.inference.output_folder import check_out_of_the_way
from panoptic_comp.inference.predict_files import predict_files
from panoptic_comp.inference.predictor import Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="IMAGE_DIR_OR_VIDEO")
    add("--out", required=True, type=Path, metavar="DIR")
    add("--model", **RUNS, help="a run's folder or an .onnx file; repeat it for an ensemble")
    add("--stuff-model", **STUFF_MODEL)
    add("--score-threshold", type=float, metavar="SCORE", help="the least score of a thing")
    add("--amodal", action="store_true", help="add each thing's hidden part, and what hides it")
    add("--dataset", type=Path, metavar="FILE", help="predict its images, and use its ids")
    add_split(parser)
    add("--no-overlays", dest="overlays", action="store_false", help="write only panoptic files")
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    # We report a bad video in one line, where FFmpeg would print many.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "0")
    overrides = list(args.opts)
    if args.stuff_model:
        overrides += ["PANOPTIC_COMP.ENSEMBLE.STUFF_RUNS", args.stuff_model]
    load = partial(
        Predictor,
        args.model or "starter",
        score_threshold=args.score_threshold,
        overrides=overrides,
    )
    if args.dataset:
        if len(args.inputs) > 1 or not args.inputs[0].is_dir():
            raise UserError(f"With --dataset, give the one folder of {args.dataset}'s images.")
        check_out_of_the_way([args.dataset.resolve(), args.inputs[0].resolve()], args.out)
        dataset = Source(args.dataset, args.inputs[0], split=args.split or "").read_images()
        records, classes = dataset.records, dataset.categories
    elif args.split:
        raise UserError("--split chooses a part of --dataset. Give that too, or leave it out.")
    else:
        files = find_photos(args.inputs, args.out, PHOTO_SUFFIXES | VIDEO_SUFFIXES)
        records = [{"image_id": n, "name": n, "file_name": path} for n, path in files.items()]
        classes = None
    predict_files(load, records, args.out, classes, args.amodal, args.overlays)
