"""Running an exported model with onnxruntime. It needs neither torch nor Detectron2."""

import base64
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from panoptic_comp.completion import Completer
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import parse_calibration
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.structures import Categories, Evidence, Panoptic

FORMAT_VERSION = 1
# The keys of the file's metadata: its settings as JSON, and the completion model in base64.
SETTINGS, COMPLETION = "panoptic_comp.settings", "panoptic_comp.completion"
# The longest side of the network's input. Photographs are resized to the model's size first.
MAX_SIDE = 4096


class OnnxModel:
    def __init__(self, path: str | Path, score_threshold: float | None = None) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise UserError(f"{path} does not exist. Write it with `panoptic-comp export`.")
        self.session = _open_session(str(path), self.path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        if SETTINGS not in metadata:
            raise UserError(f"{path} was not written by `panoptic-comp export`.")
        self.settings, self._completion = json.loads(metadata[SETTINGS]), metadata[COMPLETION]
        if self.settings["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer panoptic-comp. Upgrade to open it.")
        self.categories = Categories.from_coco(self.settings["categories"])
        self.merger = self._merger(score_threshold)

    def __call__(self, photo: np.ndarray) -> Panoptic:
        """`photo` is (H, W, 3) RGB bytes."""
        return self.merger(self.evidence(photo))

    def evidence(self, photo: np.ndarray) -> Evidence:
        settings, (height, width) = self.settings, photo.shape[:2]
        size = _input_size(height, width, settings["short_side"], settings["max_side"])
        if max(size) > MAX_SIDE:
            raise UserError(f"An exported model takes up to {MAX_SIDE} pixels a side. Scale down.")
        pixels = np.asarray(Image.fromarray(photo).resize(size[::-1], Image.Resampling.BILINEAR))
        pixels = pixels[..., ::-1] if settings["image_format"] == "BGR" else pixels
        padding = [(0, -side % settings["size_divisibility"]) for side in size]
        images = np.ascontiguousarray(np.pad(pixels.transpose(2, 0, 1), [(0, 0), *padding])[None])
        feeds = {"images": images, "sizes": np.array([size], dtype=np.float32)}
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(names, feeds), strict=True))
        layout = settings["semantic_stride"], settings["merged_things"]
        return Evidence.from_outputs(outputs, [size], [(height, width)], *layout)[0]

    @cached_property
    def completer(self) -> Completer:
        session = _open_session(base64.b64decode(self._completion), self.path)
        name, classes = session.get_inputs()[0].name, self.settings["completion_classes"]
        return Completer(lambda crops: session.run(None, {name: crops})[0], classes)

    def _merger(self, threshold: float | None) -> PanopticHead | GreedyMerge:
        settings = self.settings
        if threshold is not None and not settings["least_score"] <= threshold <= 1:
            raise UserError(
                f"The score threshold is {threshold}, and {self.path} takes one from "
                f"{settings['least_score']} to 1. For a lower one, export with --score-threshold."
            )
        if "panoptic_head" in settings:
            head = PanopticHead(**settings["panoptic_head"])
            return head if threshold is None else replace(head, score_thresh=threshold)
        things = self.categories.thing_names
        calibration = parse_calibration(settings["calibration"], things, self.path)
        if threshold is not None:
            calibration = calibration.with_threshold(threshold)
        return calibration.merger(settings["learned_orders"], **settings["limits"])


def _input_size(height: int, width: int, short_side: int, max_side: int) -> tuple[int, int]:
    """As Detectron2's `ResizeShortestEdge` has it."""
    if not short_side:
        return height, width
    scale = min(short_side / min(height, width), max_side / max(height, width))
    return max(1, int(height * scale + 0.5)), max(1, int(width * scale + 0.5))


def _open_session(model: str | bytes, path: Path) -> Any:
    import onnxruntime  # it is optional, and only exported models need it

    errors = onnxruntime.capi.onnxruntime_pybind11_state
    options = onnxruntime.SessionOptions()
    # Idle threads would spin, and take the cores from the merge and from writing files.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except errors.NotImplemented as error:
        raise UserError(f"{path} needs onnxruntime 1.25 or later: {error}") from error
    except (
        errors.InvalidProtobuf,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.Fail,
    ) as error:
        raise UserError(f"{path} is not a whole ONNX model. Export or copy it again.") from error
