"""Fine-tune the starter model on a set of labels; or train or evaluate a config."""

import argparse
import time
from functools import partial
from pathlib import Path

from panoptic_comp.commands.errors import without_traceback
from panoptic_comp.commands.label_arguments import LABELS_HELP, add_kinds, source_of
from panoptic_comp.errors import UserError

# These only describe --data.
_LABEL_FLAGS = ("images", "things", "stuff", "iscrowd")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=_path, metavar="PATH", help=LABELS_HELP)
    add("--images", type=_path, metavar="DIR", help="the photographs, if not beside the labels")
    add("--out", type=_path, metavar="RUN", help="the run folder")
    add("--minutes", type=float, metavar="N", help="the time for all of a run on --data")
    add_kinds(parser)
    add("--config-file", default="", metavar="FILE", help="a file, a packaged name or a run folder")
    add("--resume", action="store_true", help="continue the run")
    add("--eval-only", action="store_true", help="evaluate, and do not train")
    add("--num-gpus", type=int, default=1, help="on each machine")
    add("--num-machines", type=int, default=1)
    add("--machine-rank", type=int, default=0)
    add("--dist-url", help="default: as in Detectron2")
    add("opts", nargs="*", default=[], metavar="KEY VALUE", help="config overrides")


def run(args: argparse.Namespace) -> None:
    # Loading torch takes seconds, which count towards --minutes.
    started = time.monotonic()
    from panoptic_comp.runs.configs import read_config
    from panoptic_comp.runs.folder import CONFIG
    from panoptic_comp.training.own_data.command import fine_tune

    if stray := [flag for flag in _LABEL_FLAGS if getattr(args, flag) and not args.data]:
        raise UserError(f"--{stray[0]} describes --data. Give that too.")
    if args.out and "OUTPUT_DIR" in args.opts[::2]:
        raise UserError("--out and OUTPUT_DIR are the same setting. Give only one of them.")
    opts = [*args.opts, "OUTPUT_DIR", args.out] if args.out else args.opts
    continues = args.resume or args.eval_only
    config = args.config_file or (args.out if continues and not args.data else None)
    if not (args.data or config):
        raise UserError(
            "Give --data LABELS --out RUN to fine-tune the starter model. Or give --config-file: a "
            "file, a run folder, or a name like cpu/demo.yaml."
        )
    folder = args.out or Path(read_config(config or "fine_tune/cpu.yaml", opts).OUTPUT_DIR)
    saved = read_config(folder) if args.resume and (folder / CONFIG).exists() else None
    if args.eval_only or not (args.data or (saved and saved.PANOPTIC_COMP.FINE_TUNING.ENABLED)):
        return _run_config(args, config, opts)
    if not (args.out or saved or "OUTPUT_DIR" in opts[::2]):
        raise UserError("Give --out, the folder for the run.")
    if args.num_gpus * args.num_machines > 1:
        raise UserError("--data trains on one GPU. For several, see docs/training.md.")
    data = source_of(args, args.data) if args.data else None
    options = {"minutes": args.minutes, "resume": args.resume, "started": started}
    print(fine_tune(data, folder, config=config, overrides=args.opts, **options))


def _run_config(args: argparse.Namespace, config: str | Path | None, opts: list[str]) -> None:
    from detectron2.engine import default_argument_parser

    from panoptic_comp.runs.configs import read_config
    from panoptic_comp.training.launch import launch
    from panoptic_comp.training.stages import evaluate_only, train

    if args.data or not config:
        raise UserError(
            "--eval-only scores a run's own test set. For other labels, use `panoptic-comp "
            "predict` and `panoptic-comp evaluate`."
        )
    if args.minutes is not None:
        raise UserError("--minutes is for training on --data. Otherwise set SOLVER.MAX_ITER.")
    work = evaluate_only if args.eval_only else partial(train, resume=args.resume)
    launch(
        partial(without_traceback, partial(work, config, opts)),
        read_config(config, opts).MODEL.DEVICE,
        args.num_gpus,
        args.num_machines,
        args.machine_rank,
        args.dist_url or default_argument_parser().get_default("dist_url"),
    )


def _path(text: str) -> Path:
    return Path(text).expanduser()
