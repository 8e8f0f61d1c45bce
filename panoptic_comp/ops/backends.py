"""Which form of an operator suits a tensor.

An operator has up to three forms: one for tensors in the host's memory, whose values cost nothing
to look at; a Triton kernel for CUDA; and a portable one with fixed shapes, which is exported.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor


def is_traced(x: Tensor) -> bool:
    """Whether the tensor has no values, as in `torch.export`."""
    return torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter)


def is_on_host(x: Tensor) -> bool:
    return x.is_cpu and not is_traced(x)


def suits_triton(x: Tensor) -> bool:
    """The kernels add up in fp32, so they leave doubles to the other forms."""
    return x.is_cuda and x.dtype != torch.float64 and not is_traced(x) and _has_triton(x.device)


def on_valid_rows(
    compute: Callable[..., tuple[Tensor, ...]], valid: Tensor, *inputs: Tensor
) -> tuple[Tensor, ...]:
    """`compute(*inputs)`, with zeros in the rows that are padding. A CPU skips those rows."""
    if not is_on_host(valid):
        outputs = compute(*inputs)
        return tuple(y.where(valid.view(-1, *[1] * (y.dim() - 1)), 0) for y in outputs)
    outputs = compute(*(x[valid] for x in inputs))
    return tuple(y.new_zeros(len(valid), *y.shape[1:]).index_put((valid,), y) for y in outputs)


@cache
def _has_triton(device: torch.device) -> bool:
    is_wanted = os.environ.get("PANOPTIC_COMP_TRITON") != "0" and find_spec("triton") is not None
    return is_wanted and torch.cuda.get_device_capability(device) >= (8, 0)
