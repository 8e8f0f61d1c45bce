"""Fit the order, thresholds and erasing to labels."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from panoptic_comp.commands.fuse import add_semantic
from panoptic_comp.commands.label_arguments import LABELS_HELP, add_split, labels_of
from panoptic_comp.commands.model_arguments import (
    MODEL,
    STUFF_MODEL,
    add_overrides,
    model_config,
)
from panoptic_comp.config.fusion import CALIBRATION
from panoptic_comp.config.model import categories_of
from panoptic_comp.data.dataset import Dataset
from panoptic_comp.data.labels import Source, read_for_model
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json, write_json
from panoptic_comp.inference.calibrate import (
    calibrate_model,
    calibrate_results,
    check_replaceable,
    labelled_images,
)
from panoptic_comp.inference.result_files import ResultFiles
from panoptic_comp.runs.configs import run_folder
from panoptic_comp.runs.folder import OWN_CALIBRATION, USE_BY_DEFAULT, is_latest
from panoptic_comp.runs.training_images import fingerprints, training_fingerprints


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path = partial(parser.add_argument, type=Path)
    add_path("truth", metavar="LABELS", help=f"of images that are new to the model: {LABELS_HELP}")
    add_path("--out", metavar="FILE.json", help=f"default: the run's own {OWN_CALIBRATION}")
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", **MODEL)
    subject.add_argument("--results", type=Path, metavar="INSTANCES.json", help="COCO results")
    parser.add_argument("--stuff-model", **STUFF_MODEL)
    add_path("--images", metavar="DIR", help="the photographs, for a model")
    add_path("--gt-masks", metavar="DIR", help="the true PNGs")
    add_path("--instances", metavar="FILE", help="overlapping annotations, for occlusion pairs")
    parser.add_argument("--max-images", default=2000, type=int, metavar="N")
    add_split(parser)
    add_semantic(parser)
    add_overrides(parser)


def run(args: argparse.Namespace) -> None:
    runs = [*(args.model or []), *(args.stuff_model or [])]
    if not args.out:
        if not (len(runs) == 1 and (folder := run_folder(runs[0]))):
            raise UserError("Give --out FILE.json. Only a single run has a place of its own.")
        args.out = folder / OWN_CALIBRATION
    check_replaceable(args.out)
    if args.results:
        dataset = labelled_images(labels_of(args), args.max_images)
        results = ResultFiles(
            dataset, args.results, args.semantic, args.semantic_values, may_have_more=True
        )
        print(calibrate_results(results, dataset, args.out, args.min_stuff_area))
        return
    if args.semantic or args.min_stuff_area is not None:
        raise UserError("--semantic and --min-stuff-area go with --results, and not with --model.")
    args.opts = [CALIBRATION, "", *args.opts]  # The search must not start from its last result.
    cfg = model_config(args)
    dataset = _held_out_images(labels_of(args), cfg, runs, args.max_images)
    lines = calibrate_model(cfg, dataset, args.out)
    is_own = is_latest(args.out.parent, cfg.MODEL.WEIGHTS)  # An ensemble's weights are empty.
    is_used = is_own and args.out.name == OWN_CALIBRATION
    write_json(args.out, read_json(args.out) | {USE_BY_DEFAULT: is_own}, indent=1)
    print(lines)
    print("The run now uses it." if is_used else f"To use it, set {CALIBRATION} {args.out}")


def _held_out_images(source: Source, cfg: CfgNode, runs: list[str], limit: int) -> Dataset:
    """Without those that a run trained on, where its scores are higher than it will ever get."""
    ensemble = cfg.PANOPTIC_COMP.ENSEMBLE
    folders = {run_folder(run) for run in (*runs, *ensemble.RUNS, *ensemble.STUFF_RUNS)}
    seen = set().union(*(training_fingerprints(folder) for folder in folders if folder))
    dataset = read_for_model(source, categories_of(cfg))
    records = dataset.records
    prints = fingerprints(record["file_name"] for record in records)
    unseen = [record for record, own in zip(records, prints, strict=True) if own not in seen]
    if len(unseen) < len(records):
        cause = f"The model trained on {len(records) - len(unseen)} of the {len(records)} images"
        if len(unseen) < 2:
            raise UserError(f"{cause} in {source.labels}. Calibrate on others, such as a val set.")
        print(f"{cause}. They are left out.")
    return labelled_images(source, limit, replace(dataset, records=unseen))
