"""The `panoptic-comp` command."""

from panoptic_comp.cli.arguments import main

__all__ = ["main"]
