"""Saving checkpoints, and loading them with more care than a warning."""

import logging
import os
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from torch import Tensor, nn

from panoptic_comp.config import FORMAT_VERSION
from panoptic_comp.errors import UserError
from panoptic_comp.files import replacing, write_text
from panoptic_comp.runs import starter  # noqa: F401 (It registers the starter's weights.)
from panoptic_comp.runs.folder import POINTER
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)


class RunCheckpointer(DetectionCheckpointer):
    """Saves atomically, with the classes and the format version."""

    def __init__(
        self, model: nn.Module, folder: str, categories: Categories, **checkpointables: Any
    ) -> None:
        super().__init__(model, folder, **checkpointables)
        self.categories = categories
        # The steps at which `save_numbered` saved in this run. No other file is ever deleted.
        self.numbered: list[int] = []

    def save_numbered(self, step: int, keep: int) -> None:
        """Save, and then delete all but the latest `keep` of such checkpoints, unless that is 0."""
        numbered = [*(earlier for earlier in self.numbered if earlier != step), step]
        self.save(self._numbered_path(step).stem, iteration=step, numbered=numbered)
        self.numbered = numbered
        while 0 < keep < len(numbered):
            self._numbered_path(numbered.pop(0)).unlink(missing_ok=True)

    def step_back(self) -> None:
        """Make the numbered checkpoint before the latest the one to resume from."""
        if len(self.numbered) > 1 and (path := self._numbered_path(self.numbered[-2])).exists():
            write_text(path.with_name(POINTER), path.name)

    def _numbered_path(self, step: int) -> Path:
        return Path(self.save_dir) / f"model_{step:07d}.pth"

    def save(self, name: str, **extras: Any) -> None:
        if not self.save_to_disk:
            return
        content = {
            "format_version": FORMAT_VERSION,
            "categories": self.categories.to_coco(),
            "model": self.model.state_dict(),
            **{key: part.state_dict() for key, part in self.checkpointables.items()},
            "numbered": self.numbered,
            **extras,
        }
        path = Path(self.save_dir) / f"{name}.pth"
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())  # A power cut could otherwise leave an empty file.
        write_text(path.with_name(POINTER), path.name)
        logger.info("Saved %s", path)


class Checkpoint:
    """A file or URL in any of the formats that Detectron2 reads."""

    def __init__(self, path: str) -> None:
        if not path:
            raise UserError("MODEL.WEIGHTS is empty. Set it to a trained checkpoint.")
        if "://" not in path and not Path(path).is_file():
            raise UserError(f"The weights file {path} does not exist. Check MODEL.WEIGHTS.")
        self.path = path
        try:
            self.content: dict[str, Any] = _Reader(nn.Identity()).load(path)
            self.weights = {
                key.removeprefix("module."): torch.as_tensor(value)
                for key, value in self.content["model"].items()
            }
        except (OSError, EOFError, RuntimeError, AssertionError, pickle.PickleError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"Cannot read the weights {path}: {cause}\nSet MODEL.WEIGHTS to a whole checkpoint."
            ) from error
        if self.content.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer panoptic-comp. Upgrade to open it.")

    @property
    def categories(self) -> Categories | None:
        """Only our own checkpoints name their classes."""
        entries = self.content.get("categories")
        return Categories.from_coco(entries) if entries else None

    @property
    def has_fpn(self) -> bool:
        return any(key.startswith("backbone.fpn_") for key in self.weights)

    def fitting(self, model: nn.Module) -> dict[str, Tensor]:
        """The tensors that `model` has a place for."""
        own = model.state_dict()
        return {k: v for k, v in self.weights.items() if k in own and own[k].shape == v.shape}

    def unused(self, model: nn.Module) -> list[str]:
        # Detectron2 once saved these, and now computes them.
        derived = ("pixel_mean", "pixel_std", "cell_anchors", "num_batches_tracked")
        fitting = self.fitting(model)
        return [k for k in self.weights if k not in fitting and not any(d in k for d in derived)]

    def load_exactly(self, model: nn.Module) -> None:
        fitting = self.fitting(model)
        odd = [key for key in model.state_dict() if key not in fitting] or self.unused(model)
        if odd:
            raise UserError(
                f"{self.path} does not fit the config: it differs in {describe(odd)}. "
                "Use the config and the classes that the weights were trained with."
            )
        model.load_state_dict(fitting)

    def has_other_classes(self, categories: Categories) -> bool:
        """False where either side does not name its classes."""
        own = self.categories
        return bool(
            own
            and categories
            and (own.names, own.num_things) != (categories.names, categories.num_things)
        )


def describe(keys: Iterable[str]) -> str:
    """The modules that tensors belong to, such as "roi_heads.mask_head (12 tensors)"."""
    counts: dict[str, int] = {}
    for key in keys:
        parts = key.split(".")
        module = ".".join(parts[:2]) if parts[0] == "roi_heads" else parts[0]
        counts[module] = counts.get(module, 0) + 1
    return ", ".join(f"{module} ({count} tensors)" for module, count in counts.items()) or "nothing"


class _Reader(DetectionCheckpointer):
    def _load_model(self, checkpoint: Mapping[str, Any]) -> None:
        """Leave the weights in the content that `load` returns."""
