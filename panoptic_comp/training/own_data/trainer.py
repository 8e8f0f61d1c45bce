"""The trainer of `train --data`: it keeps to the clock, and ends with a calibration and a score."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import hooks
from detectron2.utils.events import CommonMetricPrinter
from tqdm import tqdm

from panoptic_comp.completion.adaptation import adapt
from panoptic_comp.config.model import categories_of
from panoptic_comp.config.settings import is_given
from panoptic_comp.data.dataset import Dataset
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.meta_arch.upsnet import UPSNet
from panoptic_comp.runs.datasets import build_train_loader, training_records
from panoptic_comp.training.own_data.feature_cache import FeatureCache
from panoptic_comp.training.own_data.schedule import Clock
from panoptic_comp.training.own_data.scoring import calibrate_and_score, estimate_seconds
from panoptic_comp.training.solver import move_schedule
from panoptic_comp.training.trainer import Trainer

logger = logging.getLogger(__name__)

# The completion model's share of the time, and the most seconds that it gets.
_COMPLETION_SHARE, _COMPLETION_SECONDS = 0.05, 60
# Without a time limit, it gets this long for each training step of the run.
_COMPLETION_SECONDS_PER_STEP = 0.03
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class FineTuner(Trainer):
    """With a time limit, SOLVER.MAX_ITER only says into how many parts the schedule is cut."""

    def __init__(self, cfg: CfgNode, started: float | None = None) -> None:
        """`started` is the `time.monotonic()` at which the command began."""
        settings = cfg.PANOPTIC_COMP.FINE_TUNING
        check_schedule(cfg)
        self.clock = Clock(60 * settings.MINUTES, started)
        self.cache = FeatureCache(1e9 * settings.CACHE_GB)
        self.records = training_records(cfg)
        self._finished_budget = 0.0
        super().__init__(cfg)
        if not isinstance(self.network, UPSNet):
            raise UserError("--data needs MODEL.META_ARCHITECTURE UPSNet or FusedPanopticFPN.")
        if self.clock.budget:
            self.max_iter = sys.maxsize

    def progress(self) -> float:
        """From 0 to 1."""
        return self.clock.progress() if self.clock.budget else self.iter / self.max_iter

    def resume_or_load(self, resume: bool = True) -> None:
        super().resume_or_load(resume)
        if 0 < self.clock.budget <= self._finished_budget:
            self.max_iter = self.start_iter

    def train(self) -> None:
        if self.start_iter < self.max_iter:
            if not self.start_iter:
                self._adapt_completion()
            if self.clock.budget:
                self.clock.start_training(reserve=estimate_seconds(self.cfg, self.network))
            self._finished_budget = 0.0
            serving = self.cache.serving(self.network, lambda: self._trainer.batch)
            with serving if self._has_frozen_backbone() else nullcontext():
                super().train()
        calibrate_and_score(self.cfg, self.network)

    def before_train(self) -> None:
        super().before_train()
        self._bar = tqdm(
            desc="Training",
            total=1,
            initial=self.progress(),
            bar_format=_BAR,
            # In a log file, every update stays as a line.
            mininterval=0.5 if sys.stderr.isatty() else 10,
            miniters=0,
            smoothing=0,
        )

    def before_step(self) -> None:
        move_schedule(self.scheduler, round(min(self.progress(), 0.999) * self.cfg.SOLVER.MAX_ITER))
        super().before_step()

    def after_step(self) -> None:
        progress = self.progress()
        if progress >= 1:
            self.finish_early()
            self._finished_budget = self.clock.budget
        self.storage.put_scalar("lr", self.scheduler.optimizer.param_groups[0]["lr"], False)
        loss = self.storage.history("total_loss").avg(20)
        self._bar.set_postfix_str(f"step {self.iter + 1}, loss {loss:.2f}", refresh=False)
        self._bar.update((1 if self.iter + 1 >= self.max_iter else progress) - self._bar.n)
        super().after_step()
        if self.iter + 1 >= self.max_iter or self.stop.is_due:
            self._bar.close()

    def after_train(self) -> None:
        self._bar.close()
        super().after_train()

    def test(self, cfg: CfgNode, model: Any) -> dict[str, dict[str, float]]:
        """Only for TEST.EVAL_PERIOD. `train` scores the last step."""
        return super().test(cfg, model) if self.iter < self.max_iter else {}

    def state_dict(self) -> dict[str, Any]:
        times = [self.clock.spent(), self.clock.trained(), self._finished_budget]
        return {**super().state_dict(), "clock": times}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.clock.spent_before, self.clock.trained_before, self._finished_budget = state["clock"]

    def build_hooks(self) -> list[Any]:
        """`before_step` sets the rate, and the progress bar tells the time."""
        unwanted = hooks.LRScheduler, hooks.IterationTimer
        return [hook for hook in super().build_hooks() if not isinstance(hook, unwanted)]

    def build_writers(self) -> list[Any]:
        return [w for w in super().build_writers() if not isinstance(w, CommonMetricPrinter)]

    def build_train_loader(self, cfg: CfgNode) -> Any:  # type: ignore[override]
        loader = build_train_loader(cfg, self.records)
        if not self._has_frozen_backbone():
            return loader
        return self.cache.batches(loader, len(self.records), self.progress)

    def _has_frozen_backbone(self) -> bool:
        backbone = getattr(self.network.backbone, "bottom_up", None)
        return backbone is not None and not any(p.requires_grad for p in backbone.parameters())

    def _adapt_completion(self) -> None:
        seconds = _COMPLETION_SHARE * self.clock.budget
        seconds = min(seconds or _COMPLETION_SECONDS_PER_STEP * self.max_iter, _COMPLETION_SECONDS)
        dataset = Dataset(categories_of(self.cfg), self.records)
        adapt(dataset, Path(self.cfg.OUTPUT_DIR), seconds, self.cfg.MODEL.DEVICE)


def check_schedule(cfg: CfgNode) -> None:
    minutes = cfg.PANOPTIC_COMP.FINE_TUNING.MINUTES
    if not 0 <= minutes < float("inf"):
        raise UserError(f"--minutes is {minutes:g}. Give a number above 0.")
    if minutes and is_given(cfg, "SOLVER.MAX_ITER"):
        raise UserError(
            f"The run is fitted to {minutes:g} minutes, so SOLVER.MAX_ITER would have no effect. "
            "Set the length with only one of it and --minutes."
        )
