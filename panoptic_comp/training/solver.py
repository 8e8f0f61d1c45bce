"""The optimizer and the schedule, which always follow the config, also in a resumed run."""

from functools import partial
from typing import Any

import torch
from detectron2 import solver as stock
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from panoptic_comp.config.settings import is_chosen, is_given, value_of
from panoptic_comp.config.training import WARMUP_ITERS
from panoptic_comp.errors import UserError

_BATCH, _REFERENCE = "SOLVER.IMS_PER_BATCH", "SOLVER.REFERENCE_WORLD_SIZE"
_SCALED = (
    *(_BATCH, "SOLVER.BASE_LR", "SOLVER.MAX_ITER", "SOLVER.STEPS", WARMUP_ITERS),
    *("SOLVER.CHECKPOINT_PERIOD", "TEST.EVAL_PERIOD"),
)


def scale_to_processes(cfg: CfgNode, processes: int) -> None:
    """Keep the batch of each process, and scale the rate and the schedule with the whole batch.

    A value that the user gave stays, and a batch that they gave turns scaling off. If they also
    gave the reference number of processes, everything is scaled, as in Detectron2.
    """
    solver, scales_all = cfg.SOLVER, is_given(cfg, _REFERENCE)
    if not processes or (is_given(cfg, _BATCH) and not scales_all):
        solver.update(REFERENCE_WORLD_SIZE=0)
    if solver.REFERENCE_WORLD_SIZE in (0, processes):
        return
    if solver.IMS_PER_BATCH % solver.REFERENCE_WORLD_SIZE:
        raise UserError(f"{_BATCH} must be a multiple of {_REFERENCE}, or that must be 0.")
    scaled = DefaultTrainer.auto_scale_workers(cfg, processes)
    for key in (*_SCALED, _REFERENCE):
        if scales_all or not is_given(cfg, key):
            section, name = key.split(".")
            cfg[section].update({name: value_of(scaled, key)})


def check_solver(cfg: CfgNode) -> None:
    """Refuse the values that cannot work, and the given settings that nothing would read."""
    solver, optimizer = cfg.SOLVER, cfg.PANOPTIC_COMP.OPTIMIZER
    if optimizer not in ("SGD", "AdamW"):
        raise UserError(f'PANOPTIC_COMP.OPTIMIZER is "{optimizer}". Choose SGD or AdamW.')
    for key in ("IMS_PER_BATCH", "MAX_ITER"):
        if solver[key] < 1:
            raise UserError(f"SOLVER.{key} is {solver[key]}. It must be 1 or more.")
    idle: dict[str, str] = {}
    if optimizer != "SGD":
        idle |= dict.fromkeys(["MOMENTUM", "NESTEROV"], "PANOPTIC_COMP.OPTIMIZER SGD")
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        idle |= dict.fromkeys(["STEPS", "GAMMA"], "SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR")
    for key, needed in idle.items():
        if solver[key] and is_given(cfg, f"SOLVER.{key}"):
            raise UserError(f"SOLVER.{key} has no effect here. Leave it out, or set {needed}.")
    try:
        build_schedule(cfg, build_optimizer(cfg, nn.Linear(1, 1)))
    except (ValueError, AssertionError, ZeroDivisionError) as error:
        raise UserError(f"Cannot use the SOLVER settings: {error}") from error


def build_optimizer(cfg: CfgNode, model: nn.Module) -> Any:
    solver = cfg.SOLVER
    if cfg.PANOPTIC_COMP.OPTIMIZER == "SGD":
        return stock.build_optimizer(cfg, model)  # On CUDA, torch takes its foreach form.
    groups = stock.get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    )
    adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
    return adamw(groups, solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)


def build_schedule(cfg: CfgNode, optimizer: Any) -> Any:
    """A run that is cut short must still get past its warm-up, or it would learn nothing."""
    cfg = cfg.clone()
    cfg.defrost()
    solver = cfg.SOLVER
    if not is_chosen(cfg, WARMUP_ITERS) or solver.WARMUP_ITERS >= solver.MAX_ITER:
        solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 5)
    solver.STEPS = tuple(sorted({step for step in solver.STEPS if step < solver.MAX_ITER}))
    return stock.build_lr_scheduler(cfg, optimizer)


def move_schedule(scheduler: Any, step: int) -> None:
    """Set the rates that the schedule has at `step`."""
    scheduler.last_epoch = step
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler.get_lr(), strict=True):
        group["lr"] = rate


def load_optimizer_state(optimizer: Any, saved: dict[str, Any]) -> None:
    """Take the saved momenta. Rates, decay and the like stay as the config has set them."""
    groups, old_groups = optimizer.param_groups, saved["param_groups"]
    if ("betas" in groups[0]) != ("betas" in old_groups[0]):
        raise UserError(
            "PANOPTIC_COMP.OPTIMIZER cannot change in a resumed run. Leave it as it was, or start "
            "a new OUTPUT_DIR with the checkpoint as MODEL.WEIGHTS."
        )
    places = list(map(partial(_places, state=saved["state"]), groups, old_groups))
    sizes = [len(group["params"]) for group in groups]
    if len(groups) != len(old_groups) or sizes != list(map(len, places)):
        raise UserError(
            "The checkpoint's optimizer has other groups of parameters. In a resumed run, keep "
            "what is frozen, and SOLVER.BIAS_LR_FACTOR, .WEIGHT_DECAY_BIAS and .WEIGHT_DECAY_NORM; "
            "or start a new OUTPUT_DIR with the checkpoint as MODEL.WEIGHTS."
        )
    for group, indices in zip(groups, places, strict=True):
        for parameter, index in zip(group["params"], indices, strict=True):
            for name, value in saved["state"].get(index, {}).items():
                if value is not None:
                    # Fused optimizers need a momentum in its parameter's memory layout.
                    like = parameter if value.ndim else value.to(parameter.device)
                    optimizer.state[parameter][name] = torch.empty_like(like).copy_(value)


def _places(group: dict[str, Any], old: dict[str, Any], state: dict[int, Any]) -> list[int]:
    """The saved indices of a group's parameters. Those that never had a gradient may have gone."""
    if len(group["params"]) == len(old["params"]):
        return list(old["params"])
    return [index for index in old["params"] if index in state]
