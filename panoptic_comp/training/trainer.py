"""Detectron2's trainer, on our data path, with DDP and mixed precision on CPUs too."""

import logging
import weakref
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.solver import build_optimizer, get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from panoptic_comp.config.model import categories_of
from panoptic_comp.errors import UserError
from panoptic_comp.inference.models import build_panoptic_model, check_classes
from panoptic_comp.runs.checkpoints import Checkpoint, RunCheckpointer
from panoptic_comp.runs.datasets import build_train_loader
from panoptic_comp.runs.folder import UNTRAINED, last_checkpoint
from panoptic_comp.training.baseline import freeze_backbone
from panoptic_comp.training.evaluate import evaluate_model
from panoptic_comp.training.fine_tuning import load_start
from panoptic_comp.training.mixture_fitting import fit_mixture, mixture_of
from panoptic_comp.training.step import MixedPrecisionTrainer
from panoptic_comp.training.stopping import Stopped, StopRequest

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """Trains one model. `resume_or_load` also fits its mixture, if it has one."""

    iter: int

    def __init__(self, cfg: CfgNode) -> None:
        # DefaultTrainer's own constructor can neither distribute nor mix precision on a CPU.
        TrainerBase.__init__(self)
        self.cfg = cfg
        self.stop = StopRequest()
        self.network = model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        if comm.get_world_size() > 1:
            devices = [model.device] if model.device.type == "cuda" else None
            model = DistributedDataParallel(
                model,
                device_ids=devices,
                broadcast_buffers=False,
                # Without instance heads, some levels of the FPN may feed nothing.
                find_unused_parameters=model.roi_heads is None,
            )
        self._trainer = MixedPrecisionTrainer(
            cfg, model, self.build_train_loader(cfg), optimizer, self.stop
        )
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = RunCheckpointer(
            model, cfg.OUTPUT_DIR, categories_of(cfg), trainer=weakref.proxy(self)
        )
        self.is_evaluating = True
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        if resume and (path := last_checkpoint(Path(self.cfg.OUTPUT_DIR))):
            checkpoint = Checkpoint(str(path))
            if not (checkpoint.categories and "trainer" in checkpoint.content):
                raise UserError(
                    f"{path} is not from a run of panoptic-comp, and cannot be resumed. To start "
                    "from its weights, give it as MODEL.WEIGHTS with a new OUTPUT_DIR."
                )
            check_classes(self.cfg, checkpoint)
            checkpoint.load_exactly(self.network)
            self.load_state_dict(checkpoint.content["trainer"])
            self.start_iter = self.iter + 1
        elif self.cfg.PANOPTIC_COMP.OCCLUSION.FREEZE_MODEL:
            load_start(self.network, Checkpoint(self.cfg.MODEL.WEIGHTS), categories_of(self.cfg))
        elif mixture_of(self.network) is not None:
            fit_mixture(self.cfg, self.network)
            # Saved as the step before the first, so that a resumed run never fits again.
            self.iter = -1
            self.checkpointer.save(UNTRAINED, iteration=self.iter)
        elif self.cfg.MODEL.WEIGHTS:
            load_start(self.network, Checkpoint(self.cfg.MODEL.WEIGHTS), categories_of(self.cfg))
        elif any(isinstance(module, FrozenBatchNorm2d) for module in self.network.modules()):
            raise UserError(
                "MODEL.WEIGHTS is empty, and a backbone with frozen batch norm cannot train from "
                "random weights. Name pretrained ones, or set MODEL.RESNETS.NORM GN "
                "MODEL.BACKBONE.FREEZE_AT 0"
            )

    def train(self) -> None:
        """Ctrl-C and SIGTERM take effect once a checkpoint is saved."""
        if self.start_iter >= self.max_iter:
            logger.info("All %d steps are done.", self.max_iter)
            evaluate_model(self.cfg, self.network)
            return
        with self.stop.listening():
            try:
                super().train()
            except Stopped:
                if self.iter < self.max_iter:  # or else the final checkpoint is there
                    self.checkpointer.save(f"model_{self.iter:07}", iteration=self.iter)
                logger.info("Stopped. Continue with --resume.")
                raise

    def after_step(self) -> None:
        super().after_step()
        # All processes stop after the same step. After the last, `test` does it.
        if self.iter + 1 < self.max_iter:
            self.stop.raise_if_any()

    def after_train(self) -> None:
        # When the loop is left early, the hooks must not start an evaluation.
        self.is_evaluating = self.iter >= self.max_iter
        super().after_train()

    def state_dict(self) -> dict[str, Any]:
        # Some builds of DefaultTrainer leave out the optimizer.
        return {**TrainerBase.state_dict(self), "stepper": self._trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state)
        self._trainer.load_state_dict(state["stepper"])

    @classmethod
    def build_model(cls, cfg: CfgNode) -> Any:
        model = build_panoptic_model(cfg)
        if mixture_of(model) is not None:
            freeze_backbone(model.backbone)
        if type(model.sem_seg_head) is SemSegFPNHead:
            model.sem_seg_head.register_forward_hook(_no_loss_without_labels)
        return model

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> Any:
        name, solver = cfg.PANOPTIC_COMP.OPTIMIZER, cfg.SOLVER
        if name == "SGD":
            return build_optimizer(cfg, model)
        if name != "AdamW":
            raise UserError(f'PANOPTIC_COMP.OPTIMIZER is "{name}". Choose SGD or AdamW.')
        groups = get_default_optimizer_params(
            model,
            base_lr=solver.BASE_LR,
            weight_decay_norm=solver.WEIGHT_DECAY_NORM,
            bias_lr_factor=solver.BIAS_LR_FACTOR,
            weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        )
        adamw = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)
        return adamw(groups, solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: Any) -> Any:
        """A run that is cut short must still get past its warm-up, or it would learn nothing."""
        cfg = cfg.clone()
        cfg.defrost()
        solver = cfg.SOLVER
        solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 5)
        solver.STEPS = tuple(sorted({step for step in solver.STEPS if step < solver.MAX_ITER}))
        return super().build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return build_train_loader(cfg)

    def test(self, cfg: CfgNode, model: nn.Module) -> dict[str, dict[str, float]]:
        """The headline scores, for TensorBoard. All of them are in `results.json`."""
        if not self.is_evaluating:
            return {}
        with self.stop.between_steps():
            self.stop.raise_if_any()
            results = evaluate_model(cfg, self.network)
        return {name: _scalars(scores) for name, scores in results.items()}


def _scalars(results: dict[str, Any]) -> dict[str, float]:
    recalls = {f"recall_{name}": group["recall"] for name, group in results["occlusion"].items()}
    return {key: value for key, value in (results | recalls).items() if isinstance(value, float)}


def _no_loss_without_labels(head: Any, inputs: Any, outputs: tuple[Any, dict[str, Tensor]]) -> None:
    """The stock head's mean over no pixels is NaN."""
    losses = outputs[1]
    if losses:
        has_labels = (inputs[1] != head.ignore_value).any()
        losses["loss_sem_seg"] = torch.where(has_labels, losses["loss_sem_seg"], 0)
