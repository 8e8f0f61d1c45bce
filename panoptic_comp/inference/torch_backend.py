"""A Detectron2 model behind `Predictor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panoptic_comp.completion.network import load_completer
from panoptic_comp.config.model import categories_of
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.inference.models import Segmenter, load_model, run_of
from panoptic_comp.inference.scene import Complete
from panoptic_comp.modeling.meta_arch.merger_config import set_score_threshold
from panoptic_comp.runs.configs import load_config
from panoptic_comp.runs.starter import StarterHandler  # noqa: F401 (it registers the weights)
from panoptic_comp.structures import Panoptic

# A CPU is as busy with one image as with several, which would only take more memory.
_GPU_BATCH = 8


class TorchBackend:
    """Like `DefaultPredictor`, without its outputs that take gigabytes for a large photograph."""

    def __init__(
        self, models: Sequence[Any], overrides: Sequence[Any], score_threshold: float | None
    ) -> None:
        """`models` is one config or anything that `load_config` takes, or an ensemble's runs."""
        first, *others = models
        if others:
            overrides = [*overrides, "PANOPTIC_COMP.ENSEMBLE.RUNS", list(map(str, others))]
        cfg = load_config(first, overrides)
        if score_threshold is not None:
            set_score_threshold(cfg, score_threshold)
        self.categories = categories_of(cfg)
        self.mapper = PanopticMapper(cfg, is_train=False)
        self.segmenter = Segmenter(load_model(cfg))
        self.completer: Complete = load_completer(run_of(cfg))
        self.batch_size = _GPU_BATCH if cfg.MODEL.DEVICE.startswith("cuda") else 1

    def prepare(self, photo: np.ndarray) -> dict[str, Any]:
        height, width = photo.shape[:2]
        return {"image": self.mapper.prepare(photo)[0], "height": height, "width": width}

    def __call__(self, inputs: list[dict[str, Any]]) -> list[Panoptic]:
        return [panoptic for _, panoptic in self.segmenter(inputs)]
