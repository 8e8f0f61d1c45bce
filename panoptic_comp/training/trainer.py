"""Detectron2's trainer, on our data path, with DDP and mixed precision on CPUs too."""

import logging
import time
import weakref
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, TrainerBase, hooks
from detectron2.evaluation import verify_results
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling.meta_arch.semantic_seg import SemSegFPNHead
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from panoptic_comp.config.model import categories_of
from panoptic_comp.errors import UserError, full_disk
from panoptic_comp.inference.models import build_panoptic_model, check_classes
from panoptic_comp.runs.checkpoints import Checkpoint, RunCheckpointer
from panoptic_comp.runs.datasets import build_train_loader
from panoptic_comp.runs.folder import FINAL, UNTRAINED, last_checkpoint, set_calibration_aside
from panoptic_comp.training.baseline import freeze_backbone
from panoptic_comp.training.evaluate import evaluate_model
from panoptic_comp.training.fine_tuning import load_start
from panoptic_comp.training.mixture_fitting import fit_mixture, mixture_of
from panoptic_comp.training.solver import build_optimizer, build_schedule, move_schedule
from panoptic_comp.training.step import MixedPrecisionTrainer
from panoptic_comp.training.stopping import Stopped, StopRequest

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """Trains one model. `resume_or_load` also fits its mixture, if it has one."""

    iter: int
    max_iter: int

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
                gradient_as_bucket_view=True,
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
        self._saved_iter: int | None = None
        self._saved_at = time.monotonic()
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
            self.checkpointer.numbered = checkpoint.content.get("numbered", [])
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
        """Ctrl-C, SIGTERM and SIGHUP take effect once a checkpoint is saved."""
        if self.start_iter >= self.max_iter:
            logger.info("All %d steps are done.", self.start_iter)
            evaluate_model(self.cfg, self.network)
            return
        logger.info("Starting training from iteration %d", self.start_iter)
        self.iter, self._saved_at = self.start_iter, time.monotonic()
        move_schedule(self.scheduler, self.start_iter)
        with self.stop.listening(), EventStorage(self.start_iter) as self.storage:
            self.before_train()
            try:
                self._take_steps()
            except Stopped:
                logger.info("Stopped. Continue with --resume.")
                raise
            except FloatingPointError as error:
                if self._saved_iter == self.iter - 1:  # The loss came from the saved weights.
                    self.checkpointer.step_back()
                raise UserError(self._describe_divergence()) from error
            finally:
                self.after_train()
        if self.cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
            verify_results(self.cfg, self._last_eval_results)

    def finish_early(self) -> None:
        """Make the current step the last. All processes must call it in the same step."""
        self.max_iter = self.iter + 1

    def _take_steps(self) -> None:
        period = self.cfg.SOLVER.CHECKPOINT_PERIOD
        seconds = 60 * self.cfg.PANOPTIC_COMP.CHECKPOINTS.MINUTES
        while self.iter < self.max_iter:
            self.before_step()
            self.run_step()
            try:
                self.after_step()
            except OSError:  # A log cannot be written, but the step is whole.
                self._save()
                raise
            done = self.iter + 1
            if done >= self.max_iter:
                self._save(final=True)  # After this step, `test` acts on a reason to stop.
            elif self.stop.is_due:
                self._save()
                self.stop.raise_if_any()  # The other processes wait here for the save.
            elif (period and done % period == 0) or 0 < seconds < time.monotonic() - self._saved_at:
                self._save()
            self.iter = done

    def _save(self, final: bool = False) -> None:
        """A failure becomes a reason to stop, so that all processes stop together."""
        if not comm.is_main_process() or (self._saved_iter == self.iter and not final):
            return
        trained = [p for p in self.network.parameters() if p.requires_grad]
        if not torch.stack([parameter.isfinite().all() for parameter in trained]).all():
            self.stop.fault = self._describe_divergence()
            return
        try:
            if final:
                self.checkpointer.save(FINAL, iteration=self.iter)
            else:
                self.checkpointer.save_numbered(self.iter, self.cfg.PANOPTIC_COMP.CHECKPOINTS.KEEP)
        except (OSError, RuntimeError) as error:
            target = f"a checkpoint in {self.cfg.OUTPUT_DIR}"
            self.stop.fault = full_disk(error, target) or f"Cannot write {target}: {error}"
            return
        self._saved_iter, self._saved_at = self.iter, time.monotonic()
        set_calibration_aside(Path(self.cfg.OUTPUT_DIR), self.cfg.PANOPTIC_COMP.FUSION.CALIBRATION)

    def _describe_divergence(self) -> str:
        checkpoint = last_checkpoint(Path(self.cfg.OUTPUT_DIR))
        then = f"continue from {checkpoint} with --resume" if checkpoint else "start again"
        return (
            f"Training diverged at step {self.iter}: a loss or a weight is no longer finite.\n"
            f"Lower SOLVER.BASE_LR (now {self.cfg.SOLVER.BASE_LR:g}) or set "
            f"SOLVER.CLIP_GRADIENTS.ENABLED True, and {then}."
        )

    def build_hooks(self) -> list[Any]:
        """Detectron2's, less its checkpointer: `_take_steps` saves."""
        return [h for h in super().build_hooks() if not isinstance(h, hooks.PeriodicCheckpointer)]

    def after_train(self) -> None:
        # When the loop is left early, the hooks must not start an evaluation.
        self.is_evaluating = self.iter >= self.max_iter
        super().after_train()

    def state_dict(self) -> dict[str, Any]:
        # Some builds of DefaultTrainer leave out the optimizer.
        return {**TrainerBase.state_dict(self), "stepper": self._trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The saved schedule has the old base rates. `train` moves the config's to the right step.
        saved = state.get("hooks", {})
        others = {name: kept for name, kept in saved.items() if "base_lrs" not in kept}
        TrainerBase.load_state_dict(self, {**state, "hooks": others})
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
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: Any) -> Any:
        return build_schedule(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        return build_train_loader(cfg)

    def test(self, cfg: CfgNode, model: nn.Module) -> dict[str, dict[str, float]]:
        """The headline scores, for TensorBoard. All of them are in `results.json`."""
        if not self.is_evaluating:
            return {}
        if self.iter < self.max_iter:
            self._save()  # A signal then loses nothing, and need not wait for the evaluation.
        self.stop.raise_if_any()
        with self.stop.between_steps():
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
