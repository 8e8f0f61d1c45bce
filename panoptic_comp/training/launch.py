"""Starting a command's processes: Detectron2's way, or under torchrun."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from detectron2.engine import launch as detectron2_launch
from detectron2.utils import comm

from panoptic_comp.errors import UserError
from panoptic_comp.training.stopping import ending_signals

_SECONDS_TO_CLOSE = 15


def launch(
    work: Callable[[], object],
    device: str,
    num_gpus: int = 1,
    num_machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
) -> None:
    """Run `work`, which must be picklable, once in each process."""
    is_cuda = torch.device(device).type == "cuda"
    under_torchrun = int(os.environ.get("WORLD_SIZE", 1)) > 1
    wanted = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if under_torchrun else num_gpus
    needs_gpus = is_cuda or (not under_torchrun and num_gpus * num_machines > 1)
    available = torch.cuda.device_count() if is_cuda else 0
    if needs_gpus and wanted > available:
        raise UserError(
            f"{wanted} GPU(s) were asked for, and {available} can be used. Lower --num-gpus or, "
            "for several processes on CPUs, use torchrun with MODEL.DEVICE cpu."
        )
    if under_torchrun:
        _join_torchrun(work, is_cuda)
    elif num_gpus * num_machines > 1:
        _spawn(work, num_gpus, num_machines, machine_rank, dist_url)
    else:
        work()


def _spawn(work: Callable[[], object], *placement: int | str) -> None:
    """This process only waits. It passes a signal on, so that the others can save first."""

    def forward(*_: object) -> None:
        for child in multiprocessing.active_children():
            child.terminate()

    usual = {number: signal.signal(number, forward) for number in ending_signals()}
    try:
        detectron2_launch(partial(_in_process_group, work), *placement)
    except torch.multiprocessing.ProcessExitedException as stop:
        # The process that ended has already printed its message.
        raise SystemExit(stop.exit_code if stop.exit_code > 0 else 128 - stop.exit_code) from None
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _join_torchrun(work: Callable[[], object], is_cuda: bool) -> None:
    if is_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if is_cuda else "gloo")
    _in_process_group(work)


def _in_process_group(work: Callable[[], object]) -> None:
    """Run `work`, and destroy the process groups however it ends."""
    for number in ending_signals():
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        work()
        comm.synchronize()
    finally:
        # NCCL waits here for the other processes, which never come if this one failed alone.
        closing = threading.Thread(target=dist.destroy_process_group, daemon=True)
        closing.start()
        closing.join(_SECONDS_TO_CLOSE)
