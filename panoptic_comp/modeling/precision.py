"""Mixed precision on the devices where it pays."""

import torch
from detectron2.config import CfgNode

from panoptic_comp.errors import UserError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_bf16() -> bool:
    # torch has no public test for the CPU's instructions.
    return torch.cpu._is_avx512_bf16_supported()


def autocast(cfg: CfgNode) -> torch.autocast:
    """For training. With SOLVER.AMP.ENABLED: fp16 on CUDA, and bf16 on CPUs that have it."""
    device = torch.device(cfg.MODEL.DEVICE).type
    is_fast = device == "cuda" or (device == "cpu" and has_native_bf16())
    return torch.autocast(device, enabled=cfg.SOLVER.AMP.ENABLED and is_fast)


def inference_dtype(cfg: CfgNode) -> torch.dtype:
    name = cfg.PANOPTIC_COMP.TEST_PRECISION
    if name == "auto":
        # A stock checkpoint keeps the stock outputs.
        is_ours = cfg.MODEL.META_ARCHITECTURE == "UPSNet"
        name = "bf16" if is_ours and cfg.MODEL.DEVICE == "cpu" and has_native_bf16() else "fp32"
    if name not in _DTYPES:
        raise UserError(
            f'PANOPTIC_COMP.TEST_PRECISION is "{name}". Choose from: auto, {", ".join(_DTYPES)}.'
        )
    return _DTYPES[name]
