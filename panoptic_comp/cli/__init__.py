"""The `panoptic-comp` command."""

from panoptic_comp.cli.commands import main

__all__ = ["main"]
