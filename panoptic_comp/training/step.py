"""One training step, in mixed precision on CUDA or CPUs."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.precision import autocast, training_dtype
from panoptic_comp.training.prefetch import prefetched
from panoptic_comp.training.solver import load_optimizer_state
from panoptic_comp.training.stopping import StopRequest


class MixedPrecisionTrainer(SimpleTrainer):
    def __init__(
        self, cfg: CfgNode, model: nn.Module, loader: Any, optimizer: Any, stop: StopRequest
    ) -> None:
        super().__init__(model, loader, optimizer)
        self.cfg = cfg
        self.stop = stop
        self.batch: Any = None
        self.scaler = torch.amp.GradScaler(enabled=training_dtype(cfg) == torch.float16)

    @cached_property
    def batches(self) -> Iterator[Any]:
        return prefetched(self.data_loader, self.cfg.MODEL.DEVICE)

    def run_step(self) -> None:
        """Raises FloatingPointError, before any weight changes, if a loss is not finite."""
        start = time.perf_counter()
        self._fetch_batch()
        data_time = time.perf_counter() - start
        with autocast(self.cfg):
            losses = self.model(self.batch)
        read_means = start_averaging(losses, data_time=data_time, stop=self.stop.has_reason)
        self.optimizer.zero_grad()
        self.scaler.scale(sum(losses.values())).backward()

        means = read_means()
        self.stop.is_due = means.pop("stop") > 0
        total = sum(means[name] for name in losses)
        if not math.isfinite(total):
            raise FloatingPointError
        get_event_storage().put_scalars(total_loss=total, **means)
        self.scaler.unscale_(self.optimizer)  # The optimizer may clip the gradients.
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _fetch_batch(self) -> None:
        try:
            self.batch = next(self.batches)
        except Exception as error:
            # A file is bad, or a signal took the loader's workers. One more step, on the last
            # batch, lets all processes stop together and save.
            if not (self.batch and (self.stop.signal or isinstance(error, UserError))):
                raise
            self.stop.fault = None if self.stop.signal else str(error)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_optimizer_state(self.optimizer, state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])


def start_averaging(losses: dict[str, Tensor], **numbers: float) -> Callable[[], dict[str, float]]:
    """Queue the means over all processes, and return the function that reads them.

    That read is the step's only one. It waits for the forward pass alone, so a GPU stays busy with
    the backward pass that was queued in between.
    """
    names = sorted(losses)
    values = [losses[name].detach().float().reshape(()) for name in names]
    sums = torch.stack([*values, *(values[0].new_full((), number) for number in numbers.values())])
    if comm.get_world_size() > 1:
        dist.all_reduce(sums)
    on_host = sums.to("cpu", non_blocking=sums.is_cuda)
    copied = torch.cuda.current_stream(sums.device).record_event() if sums.is_cuda else None

    def read() -> dict[str, float]:
        if copied is not None:
            copied.synchronize()
        means = (on_host / comm.get_world_size()).tolist()
        return dict(zip([*names, *numbers], means, strict=True))

    return read
