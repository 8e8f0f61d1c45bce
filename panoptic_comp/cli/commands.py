"""Arguments in, calls to the engine out."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from detectron2.engine import default_argument_parser

from panoptic_comp.data.checks import check_everything
from panoptic_comp.data.coco_json import Kinds
from panoptic_comp.data.labels import Source
from panoptic_comp.engine.configs import load_config, read_config
from panoptic_comp.engine.demo import run_demo
from panoptic_comp.engine.launch import launch
from panoptic_comp.engine.predict import predict_files
from panoptic_comp.engine.training import evaluate_only, train
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.result_files import evaluate_files
from panoptic_comp.files import write_json
from panoptic_comp.report.dataset_sheet import format_findings, write_sheet
from panoptic_comp.report.table import format_results


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    logger = logging.getLogger("panoptic_comp")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    _without_traceback(partial(args.run, args))


def _without_traceback(work: Callable[[], object]) -> None:
    try:
        work()
    except UserError as error:
        # A data loader's worker puts its traceback in front of the message.
        sys.exit(f"Error: {str(error).rpartition('UserError: ')[2].strip()}")
    except KeyboardInterrupt:
        sys.exit(130)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        sys.exit(f"Error: cannot use {error.filename}: {error.strerror}. Choose another path.")


def _train(args: argparse.Namespace) -> None:
    if not args.config_file:
        raise UserError("Give --config-file: a file, a run folder, or a name like cpu/demo.yaml.")
    source = args.config_file, args.opts
    work = (
        partial(evaluate_only, *source) if args.eval_only else partial(train, *source, args.resume)
    )
    launch(
        partial(_without_traceback, work),
        read_config(*source).MODEL.DEVICE,
        args.num_gpus,
        args.num_machines,
        args.machine_rank,
        args.dist_url,
    )


def _predict(args: argparse.Namespace) -> None:
    predict_files(load_config(args.model, args.opts), args.images, args.out)


def _evaluate(args: argparse.Namespace) -> None:
    inputs = [path.resolve() for path in (args.truth, args.predictions, args.instances) if path]
    if args.json and args.json.resolve() in inputs:
        raise UserError(f"--json would overwrite the input {args.json}. Choose another file.")
    truth = Source(args.truth, None, args.gt_masks, args.instances, Kinds(args.things, args.stuff))
    results = evaluate_files(truth, args.predictions, args.pred_masks)
    print(format_results(results))
    if args.json:
        write_json(args.json, results, indent=1)


def _check(args: argparse.Namespace) -> None:
    if not args.images.is_dir():
        raise UserError(f"{args.images} is not a folder. Give --images the photographs' folder.")
    source = Source(args.labels, args.images, args.masks, kinds=Kinds(args.things, args.stuff))
    findings = check_everything(source)
    print(format_findings(findings))
    if findings.sound.records:
        print(f"Sample overlays: {write_sheet(findings.sound, args.out)}")
    if findings.problems.errors:
        sys.exit(1)


def _demo(args: argparse.Namespace) -> None:
    print(run_demo(args.out, args.opts))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("panoptic-comp", description="Panoptic segmentation.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], None], summary: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    def add_overrides(subparser: argparse.ArgumentParser) -> None:
        subparser.add_argument(
            "--opts", nargs="+", default=[], metavar="KEY VALUE", help="config overrides"
        )

    def add_kinds(subparser: argparse.ArgumentParser) -> None:
        for kind in ("things", "stuff"):
            subparser.add_argument(
                f"--{kind}", nargs="+", default=[], metavar="NAME", help=f"classes that are {kind}"
            )

    check = command("check", _check, "List a dataset's problems and classes, and draw samples.")
    check.add_argument("labels", type=Path, metavar="LABELS.json", help="or a Cityscapes split")
    check.add_argument("--images", required=True, type=Path, metavar="DIR")
    check.add_argument("--masks", type=Path, metavar="DIR", help="a panoptic file's PNGs")
    check.add_argument("--out", default=Path("output/check"), type=Path, metavar="DIR")
    add_kinds(check)

    commands.add_parser(
        "train",
        help="Train or evaluate a model, with Detectron2's flags.",
        parents=[default_argument_parser()],
        add_help=False,
    ).set_defaults(run=_train)

    predict = command("predict", _predict, "Write COCO panoptic files and overlays.")
    predict.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    predict.add_argument("--out", required=True, type=Path, metavar="DIR")
    predict.add_argument("--model", required=True, metavar="RUN", help="a training run's folder")
    add_overrides(predict)

    evaluate = command("evaluate", _evaluate, "Score a COCO panoptic result file.")
    evaluate.add_argument("truth", type=Path, metavar="GT.json", help="or a Cityscapes split")
    evaluate.add_argument("predictions", type=Path, metavar="PRED.json")
    evaluate.add_argument("--gt-masks", type=Path, metavar="DIR", help="the true PNGs")
    evaluate.add_argument("--pred-masks", type=Path, metavar="DIR", help="the predicted PNGs")
    evaluate.add_argument("--instances", type=Path, metavar="FILE", help="COCO instances, for AP")
    evaluate.add_argument("--json", type=Path, metavar="FILE", help="save all the scores")
    add_kinds(evaluate)

    demo = command("demo", _demo, "Train and evaluate on generated scenes, in minutes on a CPU.")
    demo.add_argument("--out", default=Path("output/demo"), type=Path, metavar="DIR")
    add_overrides(demo)
    return parser
