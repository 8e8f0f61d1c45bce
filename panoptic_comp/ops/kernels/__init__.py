"""Triton kernels. They are imported only where Triton is, and read channels-last tensors."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, programs: int, first: Tensor, *arguments: Any, **options: Any) -> None:
    """Run `kernel` on its tensors' device, which need not be the current one."""
    with torch.cuda.device(first.device if first.is_cuda else -1):
        kernel[(programs,)](first, *arguments, **options)
