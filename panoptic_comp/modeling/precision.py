"""Mixed precision on the devices where it pays."""

import torch
from detectron2.config import CfgNode

from panoptic_comp.errors import UserError

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def has_native_bf16(device: str = "cpu") -> bool:
    if torch.device(device).type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # torch has no public test for the CPU's instructions.
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()


def training_dtype(cfg: CfgNode) -> torch.dtype:
    """With SOLVER.AMP.ENABLED: bf16 where the device has it, and fp16 on older GPUs."""
    if not cfg.SOLVER.AMP.ENABLED:
        return torch.float32
    if has_native_bf16(cfg.MODEL.DEVICE):
        return torch.bfloat16
    return torch.float16 if torch.device(cfg.MODEL.DEVICE).type == "cuda" else torch.float32


def autocast(cfg: CfgNode) -> torch.autocast:
    """The context in which a training step's forward pass runs."""
    dtype = training_dtype(cfg)
    is_mixed = dtype != torch.float32
    return torch.autocast(
        torch.device(cfg.MODEL.DEVICE).type, dtype if is_mixed else None, is_mixed
    )


def inference_dtype(cfg: CfgNode, keeps_stock_outputs: bool = False) -> torch.dtype:
    name = cfg.PANOPTIC_COMP.TEST_PRECISION
    if name == "auto":
        name = "bf16" if has_native_bf16(cfg.MODEL.DEVICE) and not keeps_stock_outputs else "fp32"
    if name not in _DTYPES:
        raise UserError(
            f'PANOPTIC_COMP.TEST_PRECISION is "{name}". Choose from: auto, {", ".join(_DTYPES)}.'
        )
    return _DTYPES[name]
