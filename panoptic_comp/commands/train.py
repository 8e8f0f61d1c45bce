"""Train or evaluate a model, with Detectron2's flags."""

import argparse
from functools import partial

from detectron2.engine import default_argument_parser

from panoptic_comp.commands.errors import without_traceback
from panoptic_comp.errors import UserError
from panoptic_comp.runs.configs import read_config
from panoptic_comp.training.launch import launch
from panoptic_comp.training.stages import evaluate_only, train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", default="", metavar="FILE", help="a file, a packaged name or a run folder")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="evaluate, and do not train")
    add("--num-gpus", type=int, default=1, help="on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", default=default_argument_parser().get_default("dist_url"))
    add("opts", nargs="*", default=[], metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> None:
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
