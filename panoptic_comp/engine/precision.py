"""Mixed precision on the devices where it pays."""

import torch
from detectron2.config import CfgNode


def autocast(cfg: CfgNode) -> torch.autocast:
    """With SOLVER.AMP.ENABLED: fp16 on CUDA, and bf16 on CPUs that have it natively."""
    device = torch.device(cfg.MODEL.DEVICE).type
    # torch has no public test for the CPU's instructions.
    is_fast = device == "cuda" or (device == "cpu" and torch.cpu._is_avx512_bf16_supported())
    return torch.autocast(device, enabled=cfg.SOLVER.AMP.ENABLED and is_fast)
