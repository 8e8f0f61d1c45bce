"""Amodal completion: how far each thing reaches behind others, and who hides whom.

`Completer` and the crops need only NumPy and OpenCV. The network and its training need torch.
"""

from panoptic_comp.completion.completer import Completer

__all__ = ["Completer"]
