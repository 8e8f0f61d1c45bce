"""Finding the operators for which the host and a GPU must wait for each other."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
_COPYING = "to", "_to_copy", "copy_", *_INDEXING
_READING = torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape


class HostReads(TorchDispatchMode):
    """Counts the operators of this thread that read values, or that copy between devices."""

    def __init__(self) -> None:
        super().__init__()
        self.host_reads = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if name in _INDEXING:
            reads = any(x is not None and x.dtype == torch.bool for x in args[1])
        else:
            reads = any(tag in func.tags for tag in _READING)
        if name in _COPYING:
            tensors = [x for x in tree_leaves((args, result)) if isinstance(x, Tensor) and x.dim()]
            reads |= len({x.device for x in tensors}) > 1
        # `torch.tensor(values, device=...)` has made its copy before any operator is called.
        self.host_reads += reads or (name == "lift_fresh" and not result.is_cpu)
        return result
