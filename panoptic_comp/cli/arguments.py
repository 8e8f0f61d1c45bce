"""The commands and their arguments."""

import argparse
import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.engine import default_argument_parser

from panoptic_comp.cli import actions
from panoptic_comp.data.results import NUMBERINGS


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    logger = logging.getLogger("panoptic_comp")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    # iopath 0.1.9 logs a harmless traceback the first time that it opens a file.
    logging.getLogger("iopath").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "torch.meshgrid")  # about a call inside Detectron2
    actions.without_traceback(partial(args.run, args))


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

    check = command(
        "check", actions.run_check, "List a dataset's problems and classes, and draw samples."
    )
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
    ).set_defaults(run=actions.run_train)

    runs: dict[str, Any] = {"action": "append", "metavar": "RUN"}
    model = {**runs, "help": "a training run's folder; repeat it for an ensemble"}
    stuff_model = {**runs, "help": "take the stuff from this run, and only things from --model"}

    predict = command("predict", actions.run_predict, "Write COCO panoptic files and overlays.")
    predict.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    predict.add_argument("--out", required=True, type=Path, metavar="DIR")
    predict.add_argument("--model", **runs, help=f"{model['help']} (default: the starter model)")
    predict.add_argument("--stuff-model", **stuff_model)
    add_overrides(predict)

    def add_scoring(subparser: argparse.ArgumentParser) -> None:
        add = partial(subparser.add_argument, type=Path)
        add("--gt-masks", metavar="DIR", help="the true PNGs")
        add("--instances", metavar="FILE", help="COCO instances, for AP")
        add("--json", metavar="FILE", help="save all the scores")
        add("--report", metavar="DIR", help="write report.html there")
        add("--images", metavar="DIR", help="the photographs, for the report")
        add_kinds(subparser)

    evaluate = command("evaluate", actions.run_evaluate, "Score a COCO panoptic result file.")
    evaluate.add_argument("truth", type=Path, metavar="GT.json", help="or a Cityscapes split")
    evaluate.add_argument("predictions", type=Path, metavar="PRED.json")
    evaluate.add_argument("--pred-masks", type=Path, metavar="DIR", help="the predicted PNGs")
    add_scoring(evaluate)

    compare = command(
        "compare", actions.run_compare, "Compare two runs or result files, with intervals."
    )
    compare.add_argument("first", type=Path, metavar="A")
    compare.add_argument("second", type=Path, metavar="B")
    compare.add_argument(
        "--gt", dest="truth", type=Path, metavar="GT.json", help="default: the runs' test set"
    )
    add_scoring(compare)

    def add_semantic(subparser: argparse.ArgumentParser) -> None:
        add = subparser.add_argument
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
        add_kinds(subparser)

    fuse = command("fuse", actions.run_fuse, "Merge any model's results into panoptic files.")
    fuse.add_argument("results", type=Path, metavar="INSTANCES.json", help="COCO results")
    fuse.add_argument("--dataset", required=True, type=Path, metavar="LABELS.json")
    fuse.add_argument("--out", required=True, type=Path, metavar="DIR")
    fuse.add_argument("--order", metavar="NAME", help="or several, with commas, to vote")
    fuse.add_argument("--calibration", type=Path, metavar="FILE")
    fuse.add_argument("--score-threshold", type=float, metavar="SCORE", help="default: 0.5")
    add_semantic(fuse)

    calibrate = command(
        "calibrate", actions.run_calibrate, "Fit the order, thresholds and erasing to labels."
    )
    add_path = partial(calibrate.add_argument, type=Path)
    add_path("truth", metavar="LABELS.json", help="of images that the model did not train on")
    add_path("--out", required=True, metavar="FILE.json")
    subject = calibrate.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", **model)
    subject.add_argument("--results", type=Path, metavar="INSTANCES.json", help="COCO results")
    calibrate.add_argument("--stuff-model", **stuff_model)
    add_path("--images", metavar="DIR", help="the photographs, for a model")
    add_path("--gt-masks", metavar="DIR", help="the true PNGs")
    add_path("--instances", metavar="FILE", help="overlapping annotations, for occlusion pairs")
    calibrate.add_argument("--max-images", default=2000, type=int, metavar="N")
    add_semantic(calibrate)
    add_overrides(calibrate)

    parts = command(
        "parts", actions.run_parts, "Draw the parts that a compositional model has learnt."
    )
    parts.add_argument("model", type=Path, metavar="RUN")
    parts.add_argument("--images", nargs="+", type=Path, help="default: the run's test images")
    parts.add_argument("--max-images", default=300, type=int, metavar="N")
    parts.add_argument("--detection", default=1, type=int, metavar="N", help="the one shown whole")
    parts.add_argument("--out", type=Path, metavar="DIR", help="default: RUN")
    add_overrides(parts)

    demo = command(
        "demo", actions.run_demo, "Train and evaluate on generated scenes, in minutes on a CPU."
    )
    demo.add_argument("--out", default=Path("output/demo"), type=Path, metavar="DIR")
    add_overrides(demo)
    return parser
