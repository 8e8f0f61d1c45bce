"""The `panoptic-comp` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import logging
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module

from panoptic_comp.commands.errors import without_traceback

# Only the chosen command's module is imported, so those that run no model start without torch.
COMMANDS = {
    "check": "List a dataset's problems and classes, and draw samples.",
    "train": "Train, fine-tune or evaluate a model.",
    "predict": "Write COCO panoptic files and overlays.",
    "evaluate": "Score a COCO panoptic result file.",
    "compare": "Compare two runs or result files, with intervals.",
    "fuse": "Merge any model's results into panoptic files.",
    "calibrate": "Fit the order, thresholds and erasing to labels.",
    "complete": "Add each thing's hidden extent, and who hides whom, to panoptic files.",
    "export": "Write a model as one ONNX file.",
    "parts": "Draw the parts that a compositional model has learnt.",
    "demo": "Train and evaluate on generated scenes, in minutes on a CPU.",
}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows cannot hold every class name, which must not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("panoptic_comp")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    # iopath 0.1.9 logs a harmless traceback the first time that it opens a file.
    logging.getLogger("iopath").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "torch.meshgrid")  # Detectron2 makes the call.

    parser = argparse.ArgumentParser("panoptic-comp", description="Panoptic segmentation.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    parser.parse_args(argv[:1])  # It ends the program unless a command is named.

    without_traceback(partial(_run, *argv))


def _run(name: str, *arguments: str) -> None:
    command = import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(f"panoptic-comp {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    # Flags may come before, between or after the positional arguments.
    command.run(parser.parse_intermixed_args(arguments))
