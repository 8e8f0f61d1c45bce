"""A regular package, or the `tests` of a Detectron2 checkout on the path would hide this one."""

import os

import torch

# Triton then runs its kernels on the CPU. It reads the variable when torchvision first imports it.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
