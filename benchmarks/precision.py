"""A run's PQ on its test set in fp32 and in bf16, on any CPU.

python benchmarks/precision.py RUN
"""

import argparse
import tempfile
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from panoptic_comp.modeling.precision import has_native_bf16
from panoptic_comp.training.stages import evaluate_only

_PRODUCTS = {"mm", "addmm", "bmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu"}


class EmulatedBF16(TorchDispatchMode):
    """Products take bf16, add up in fp32 and are rounded back, as bf16 hardware does it.

    torch's own fallback is too slow for a whole test set.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ not in _PRODUCTS or args[0].dtype != torch.bfloat16:
            return func(*args, **kwargs or {})
        out = func(*(a.float() if isinstance(a, Tensor) else a for a in args), **kwargs or {})
        return out.bfloat16() if isinstance(out, Tensor) else (out[0].bfloat16(), *out[1:])


def quality(run: str, precision: str) -> float:
    is_emulated = precision == "bf16" and not has_native_bf16()
    with tempfile.TemporaryDirectory() as folder, EmulatedBF16() if is_emulated else nullcontext():
        overrides = ["PANOPTIC_COMP.TEST_PRECISION", precision, "MODEL.DEVICE", "cpu"]
        results, *_ = evaluate_only(run, [*overrides, "OUTPUT_DIR", folder]).values()
    return float(results["PQ"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    rows = [f"| {name} | {quality(run, name):.2f} |" for name in ("bf16", "fp32")]
    print("| precision | PQ |", *rows, sep="\n")


if __name__ == "__main__":
    main()
