"""A Detectron2 model behind `Predictor`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.data.transforms import ResizeShortestEdge
from torch import Tensor

from panoptic_comp.completion.network import load_completer
from panoptic_comp.config.model import categories_of, resizes_by_itself
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.inference.models import Segmenter, inference_batch_size, load_model, run_of
from panoptic_comp.inference.scene import Complete
from panoptic_comp.modeling.meta_arch.merger_config import set_score_threshold
from panoptic_comp.runs.configs import load_config
from panoptic_comp.runs.starter import StarterHandler  # noqa: F401 (it registers the weights)
from panoptic_comp.structures import Panoptic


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
        self.device = torch.device(cfg.MODEL.DEVICE)
        self.batch_size = inference_batch_size(cfg)
        # On the host, resizing takes nearly as long as the network does on a GPU.
        self.sides = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.resizes_on_gpu = self.batch_size > 1 and self.sides[0] and not resizes_by_itself(cfg)

    def prepare(self, photo: np.ndarray) -> dict[str, Any]:
        height, width = photo.shape[:2]
        if self.resizes_on_gpu:
            image = torch.from_numpy(photo.copy()).permute(2, 0, 1)  # the photograph is read-only
        else:
            image = self.mapper.prepare(photo)[0]
        return {"image": image, "height": height, "width": width}

    def __call__(self, inputs: list[dict[str, Any]]) -> list[Panoptic]:
        if self.resizes_on_gpu:
            inputs = [{**one, "image": self._resized(one["image"])} for one in inputs]
        return [panoptic for _, panoptic in self.segmenter(inputs)]

    def _resized(self, photo: Tensor) -> Tensor:
        size = ResizeShortestEdge.get_output_shape(*photo.shape[1:], *self.sides)
        image = resize_as_pillow(photo.to(self.device), max(size[0], 1), max(size[1], 1))
        return image.flip(0) if self.mapper.image_format == "BGR" else image


def resize_as_pillow(image: Tensor, height: int, width: int) -> Tensor:
    """Of (3, H, W) bytes. Pillow resizes across and then down, and rounds after each pass."""
    pixels = image[None].float()
    for size in (image.shape[1], width), (height, width):
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True).add_(0.5).floor_()
    return pixels[0].to(torch.uint8)
