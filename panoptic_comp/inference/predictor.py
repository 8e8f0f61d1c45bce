"""The public way to run a model on images. It imports torch only to load a model that needs it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard, overload

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.inference.photos import ImageLike, as_photo
from panoptic_comp.inference.pipeline import threaded_map
from panoptic_comp.inference.scene import Complete, Scene
from panoptic_comp.structures import Categories, Panoptic

if TYPE_CHECKING:
    from detectron2.config import CfgNode

Run = str | os.PathLike[str]


class Backend(Protocol):
    """A loaded model, with the work that threads may do ahead of it set apart."""

    categories: Categories
    completer: Complete
    batch_size: int

    def prepare(self, photo: np.ndarray) -> Any:
        """The input for an (H, W, 3) RGB photograph. Several threads call this at once."""

    def __call__(self, inputs: list[Any]) -> list[Panoptic]: ...


class Predictor:
    """Turns an image into a `Scene`, or a list of images into a list of them."""

    def __init__(
        self,
        model: Run | Sequence[Run] | CfgNode = "starter",
        *,
        device: str | None = None,
        score_threshold: float | None = None,
        overrides: Mapping[str, Any] | Sequence[Any] = (),
    ) -> None:
        """
        Args:
            model: "starter", a run folder, a config or its file, a list of run folders for their
                ensemble, or an exported `.onnx` file.
            device: such as "cpu" or "cuda:1". The default is a GPU if there is one.
            score_threshold: the least score of a thing. It overrules the model's calibration.
            overrides: config settings, as a dict or as keys and values in turn.
        """
        if score_threshold is not None and not 0 <= score_threshold <= 1:
            raise UserError(f"The score threshold {score_threshold} is not between 0 and 1.")
        settings = list(chain(*overrides.items()) if isinstance(overrides, Mapping) else overrides)
        models = list(model) if isinstance(model, list | tuple) else [model]
        if not models:
            raise UserError('The list of runs is empty. Give run folders, or "starter".')
        models = [Path(one).expanduser() if _is_path(one) else one for one in models]
        self._backend: Backend
        if exported := [one for one in models if _is_exported(one)]:
            if len(models) > 1 or settings or device not in (None, "cpu"):
                raise UserError(
                    f"{exported[0]} is an exported model, which runs alone, on the CPU, and takes "
                    "no setting but the score threshold. Use the run that it was exported from."
                )
            self._backend = _OnnxBackend(exported[0], score_threshold)
        else:
            if not find_spec("detectron2"):
                raise UserError(
                    f"{models[0]} needs Detectron2, which is not installed. Install it with "
                    "`conda install -c conda-forge detectron2`, or use an exported .onnx file."
                )
            from panoptic_comp.inference.torch_backend import TorchBackend

            settings += ["MODEL.DEVICE", str(device)] if device else []
            self._backend = TorchBackend(models, settings, score_threshold)

    @property
    def categories(self) -> Categories:
        return self._backend.categories

    @property
    def completer(self) -> Complete:
        """The run's own completion model if it has one, or else the packaged one."""
        return self._backend.completer

    @overload
    def __call__(self, images: ImageLike) -> Scene: ...
    @overload
    def __call__(self, images: list[Any] | tuple[ImageLike, ...]) -> list[Scene]: ...
    def __call__(self, images: Any) -> Scene | list[Scene]:
        """An image is a path, a PIL image, or an array in grey, RGB or RGBA (not OpenCV's BGR)."""
        if isinstance(images, list | tuple | Iterator):
            return list(self.stream(images))
        return self._predict([self._prepare(images)])[0]

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Scene]:
        """Each image's scene in turn, as quickly as from a list, but holding only a few at once."""
        # Pixels in memory are taken at once, since the caller may go on to change or close them.
        taken = (image if _is_path(image) else as_photo(image) for image in images)
        prepared = threaded_map(self._prepare, taken, lambda pair: pair[0].size // 3)
        while batch := list(islice(prepared, self._backend.batch_size)):
            yield from self._predict(batch)

    def _prepare(self, image: ImageLike) -> tuple[np.ndarray, Any]:
        photo = as_photo(image)
        return photo, self._backend.prepare(photo)

    def _predict(self, batch: list[tuple[np.ndarray, Any]]) -> list[Scene]:
        maps = self._backend([inputs for _, inputs in batch])
        return [
            Scene(panoptic, self.categories, photo, self.completer)
            for panoptic, (photo, _) in zip(maps, batch, strict=True)
        ]


class _OnnxBackend:
    batch_size = 1

    def __init__(self, path: Path, score_threshold: float | None) -> None:
        from panoptic_comp.inference.onnx_model import OnnxModel

        self.model = OnnxModel(path, score_threshold)
        self.categories = self.model.categories
        self.completer: Complete = self.model.completer

    def prepare(self, photo: np.ndarray) -> np.ndarray:
        return photo

    def __call__(self, inputs: list[np.ndarray]) -> list[Panoptic]:
        return [self.model(photo) for photo in inputs]


def _is_path(value: object) -> TypeGuard[Run]:
    return isinstance(value, str | os.PathLike)


def _is_exported(model: object) -> TypeGuard[Path]:
    return isinstance(model, Path) and model.suffix.lower() == ".onnx"
