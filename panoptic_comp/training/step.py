"""One training step, in mixed precision on CUDA or CPUs."""

import time
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from torch import nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.precision import autocast
from panoptic_comp.training.stopping import StopRequest


class MixedPrecisionTrainer(SimpleTrainer):
    def __init__(
        self, cfg: CfgNode, model: nn.Module, loader: Any, optimizer: Any, stop: StopRequest
    ) -> None:
        super().__init__(model, loader, optimizer)
        self.cfg = cfg
        self.stop = stop
        self.batch: Any = None
        is_fp16 = cfg.SOLVER.AMP.ENABLED and torch.device(cfg.MODEL.DEVICE).type == "cuda"
        self.scaler = torch.amp.GradScaler(enabled=is_fp16)

    def run_step(self) -> None:
        start = time.perf_counter()
        try:
            self.batch = next(self._data_loader_iter)
        except Exception as error:
            # A bad file, or a signal that took the loader's workers. One more step, on the last
            # batch, lets all processes stop together and save.
            if not (self.batch and (self.stop.signal or isinstance(error, UserError))):
                raise
            self.stop.fault = None if self.stop.signal else str(error)
        data_time = time.perf_counter() - start
        with autocast(self.cfg):
            losses = self.model(self.batch)
        self.optimizer.zero_grad()
        self.scaler.scale(sum(losses.values())).backward()
        self._write_metrics(losses, data_time)
        self.scaler.unscale_(self.optimizer)  # before the optimizer clips
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
