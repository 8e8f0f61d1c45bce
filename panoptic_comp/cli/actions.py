"""What each command does with its arguments."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from panoptic_comp.config import categories_of
from panoptic_comp.data.checks import check_everything
from panoptic_comp.data.coco_json import Kinds
from panoptic_comp.data.labels import Source
from panoptic_comp.engine.calibrate import (
    calibrate_model,
    calibrate_results,
    check_replaceable,
    labelled_images,
)
from panoptic_comp.engine.compare import compare_models
from panoptic_comp.engine.configs import STARTER_CONFIG, load_config, read_config
from panoptic_comp.engine.demo import demonstrate
from panoptic_comp.engine.fuse import ResultCollages, fuse_files, fusion_settings
from panoptic_comp.engine.launch import launch
from panoptic_comp.engine.output_folder import check_out_of_the_way
from panoptic_comp.engine.parts import write_parts
from panoptic_comp.engine.predict import find_photos, predict_files
from panoptic_comp.engine.saved_predictions import predictions_of, truth_of
from panoptic_comp.engine.training import evaluate_only, train
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.files import write_json
from panoptic_comp.report.dataset_sheet import format_findings, write_sheet
from panoptic_comp.report.page import write_report
from panoptic_comp.report.table import format_comparison, format_results


def without_traceback(work: Callable[[], object]) -> None:
    try:
        work()
    except UserError as error:
        # A data loader's worker puts its traceback in front of the message.
        sys.exit(f"Error: {str(error).rpartition('UserError: ')[2].strip()}")
    except KeyboardInterrupt:
        sys.exit(130)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        sys.exit(f"Error: cannot use {error.filename}: {error.strerror}. Choose another path.")


def run_train(args: argparse.Namespace) -> None:
    if not args.config_file:
        raise UserError("Give --config-file: a file, a run folder, or a name like cpu/demo.yaml.")
    source = args.config_file, args.opts
    work = (
        partial(evaluate_only, *source) if args.eval_only else partial(train, *source, args.resume)
    )
    launch(
        partial(without_traceback, work),
        read_config(*source).MODEL.DEVICE,
        args.num_gpus,
        args.num_machines,
        args.machine_rank,
        args.dist_url,
    )


def run_predict(args: argparse.Namespace) -> None:
    predict_files(_model_config(args), args.images, args.out)


def _model_config(args: argparse.Namespace) -> CfgNode:
    (first, *others), overrides = args.model or [STARTER_CONFIG], list(args.opts)
    for key, runs in (("RUNS", others), ("STUFF_RUNS", args.stuff_model)):
        overrides += [f"PANOPTIC_COMP.ENSEMBLE.{key}", runs] if runs else []
    return load_config(first, overrides)


def run_evaluate(args: argparse.Namespace) -> None:
    truth = _truth(args)
    _check_outputs(args, truth, args.predictions)
    file = score_file(truth, predictions_of(args.predictions), args.pred_masks)
    print(format_results(file.results))
    if args.json:
        write_json(args.json, file.results, indent=1)
    if args.report:
        print(f"Report: {write_report(args.report, [str(args.predictions)], [file])}")


def run_compare(args: argparse.Namespace) -> None:
    if args.truth:
        truth = _truth(args)
    else:
        truth = truth_of(args.first, args.second)
        truth = replace(truth, images=args.images or truth.images)
    _check_outputs(args, truth, args.first, args.second)
    files, differences = compare_models(args.first, args.second, truth)
    results = [file.results for file in files]
    print(f"A: {args.first}\nB: {args.second}\n")
    print(format_comparison(results[0], results[1], differences))
    if args.json:
        write_json(args.json, {"differences": differences, "A": results[0], "B": results[1]}, 1)
    if args.report:
        names = [str(args.first), str(args.second)]
        print(f"Report: {write_report(args.report, names, files, differences)}")


def _truth(args: argparse.Namespace) -> Source:
    kinds = Kinds(args.things, args.stuff)
    return Source(args.truth, args.images, args.gt_masks, args.instances, kinds)


def _check_outputs(args: argparse.Namespace, truth: Source, *models: Path) -> None:
    inputs = [truth.labels, truth.instances, *map(predictions_of, models)]
    if args.json and args.json.resolve() in [path.resolve() for path in inputs if path]:
        raise UserError(f"--json would overwrite the input {args.json}. Choose another file.")
    if args.report and not (truth.images and truth.images.is_dir()):
        raise UserError("The report shows photographs. Give their folder with --images.")


def run_fuse(args: argparse.Namespace) -> None:
    inputs = [args.results, args.dataset, args.semantic, args.calibration]
    check_out_of_the_way([path.resolve() for path in inputs if path], args.out)
    dataset = Source(args.dataset, kinds=Kinds(args.things, args.stuff)).read_images()
    settings = fusion_settings(
        dataset.categories, args.calibration, args.order, args.score_threshold
    )
    collages = ResultCollages(dataset, args.results, args.semantic, args.semantic_values)
    fuse_files(dataset, collages, settings, args.out, args.min_stuff_area)


def run_calibrate(args: argparse.Namespace) -> None:
    check_replaceable(args.out)
    if args.results:
        dataset = labelled_images(_truth(args), args.max_images)
        collages = ResultCollages(
            dataset, args.results, args.semantic, args.semantic_values, may_have_more=True
        )
        print(calibrate_results(collages, dataset, args.out, args.min_stuff_area))
        return
    if not args.images or args.semantic or args.min_stuff_area is not None:
        raise UserError(
            "--model needs --images. --semantic and --min-stuff-area go with --results."
        )
    cfg = _model_config(args)
    dataset = labelled_images(_truth(args), args.max_images, categories_of(cfg))
    print(calibrate_model(cfg, dataset, args.out))


def run_parts(args: argparse.Namespace) -> None:
    cfg = load_config(args.model, [*args.opts, "TEST.AUG.ENABLED", False])
    out = args.out or args.model
    if args.images:
        photos = list(find_photos(args.images, out).values())
    else:
        try:
            photos = [Path(record["file_name"]) for record in truth_of(args.model).read().records]
        except UserError as error:
            raise UserError(
                f"The test images of {args.model} cannot be found. Give photographs with --images."
            ) from error
    print(f"Atlas: {write_parts(cfg, photos[: args.max_images], out, args.detection)}")


def run_check(args: argparse.Namespace) -> None:
    if not args.images.is_dir():
        raise UserError(f"{args.images} is not a folder. Give --images the photographs' folder.")
    source = Source(args.labels, args.images, args.masks, kinds=Kinds(args.things, args.stuff))
    findings = check_everything(source)
    print(format_findings(findings))
    if findings.sound.records:
        print(f"Sample overlays: {write_sheet(findings.sound, args.out)}")
    if findings.problems.errors:
        sys.exit(1)


def run_demo(args: argparse.Namespace) -> None:
    print(demonstrate(args.out, args.opts))
