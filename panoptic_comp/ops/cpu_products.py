"""Matrix products on a CPU, by way of oneDNN.

torch gives fp32 products to MKL, which on AMD's CPUs runs at under half of oneDNN's rate, and
gives convolutions to oneDNN. In bf16, too, its convolutions are nearly twice as fast as its
products. So a large product is written as a 1x1 convolution.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from panoptic_comp.ops import backends

# Below this many multiplications, setting a convolution up costs more than it saves.
_MIN_WORK = 2**27
# Rows are rounded up to a multiple of this, since oneDNN compiles a kernel for each shape.
# A ViT's (images, tokens, channels) have few shapes, and are spared the copy.
_ROW_MULTIPLE = 64
# With fewer tokens the loop over heads costs too much, and with more the attention matrix does.
_TOKENS = range(256, 8192)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    is_large = x.numel() * len(weight) >= _MIN_WORK
    if not (backends.is_on_host(x) and is_large and x.dtype != torch.float64):
        return F.linear(x, weight, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()  # or the result would be transposed too
    count, width = len(rows), 1 if x.dim() == 3 else _ROW_MULTIPLE
    if count % width:
        rows = F.pad(rows, (0, 0, 0, -count % width))
    image = rows.view(1, -1, width, rows.shape[1]).permute(0, 3, 1, 2)
    out = F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1)
    return out.reshape(-1, len(weight))[:count].view(*x.shape[:-1], -1)


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`F.scaled_dot_product_attention`, head by head: only plain 2-D products reach oneDNN."""
    # The softmax ignores what all keys share. Taken out, it leaves logits that bf16 can hold.
    parts = query * query.shape[-1] ** -0.5, key - key.mean(-2, keepdim=True), value.mT
    heads = zip(*(part.flatten(0, -3).contiguous() for part in parts), strict=True)
    out = torch.cat([linear(linear(q[None], k).softmax(-1), v) for q, k, v in heads])
    return out.unflatten(0, query.shape[:-2])


def fast_cpu_products(x: Tensor) -> AbstractContextManager[Any]:
    """If `x` is on the host, the modules that run within this context use the functions above."""
    return _FastProducts() if backends.is_on_host(x) else nullcontext()


class _FastProducts(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs:
            return linear(*args)
        if func is F.scaled_dot_product_attention and _is_plain_and_long(args, kwargs or {}):
            return attention(*args)
        return func(*args, **kwargs or {})


def _is_plain_and_long(args: Any, options: dict[str, Any]) -> bool:
    """In training, torch's own form is better: it keeps no attention matrix."""
    has_options = len(args) != 3 or any(isinstance(x, Tensor) or x for x in options.values())
    return not (has_options or args[0].requires_grad) and args[0].shape[-2] in _TOKENS
