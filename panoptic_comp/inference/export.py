"""Writing a model as one ONNX file, which `OnnxModel` reads."""

import base64
import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import PanopticFPN
from torch import Tensor, nn

from panoptic_comp.completion.crops import CHANNELS, SIDE
from panoptic_comp.completion.network import load_network
from panoptic_comp.config.model import categories_of, meta_architecture, resizes_by_itself
from panoptic_comp.errors import UserError
from panoptic_comp.files import replacing
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.inference.models import load_model, run_of
from panoptic_comp.inference.onnx_model import COMPLETION, FORMAT_VERSION, MAX_SIDE, SETTINGS
from panoptic_comp.inference.onnx_operators import OPSET, TRANSLATIONS
from panoptic_comp.modeling.meta_arch.merger_config import calibration_of, merge_limits
from panoptic_comp.modeling.meta_arch.upsnet import FusedPanopticFPN, UPSNet

logger = logging.getLogger(__name__)


def export_model(cfg: CfgNode, path: Path) -> None:
    """`cfg` is from `load_config`."""
    _check_replaceable(path)
    cfg = _exportable(cfg)
    model = load_model(cfg)
    logger.info("Tracing the network, which takes a minute or so.")
    step = max(model.backbone.size_divisibility, 1)
    rows, columns = (torch.export.Dim(name, max=MAX_SIDE // step) for name in ("rows", "columns"))
    example = (
        torch.zeros(1, 3, 7 * step, 9 * step, dtype=torch.uint8),
        torch.full((1, 2), 7.0 * step),
    )
    network = model.network().eval()
    with torch.no_grad():
        names = list(network(*example))
    proto = _to_onnx(network, example, ({2: step * rows, 3: step * columns}, None), names)

    completion = load_network(run_of(cfg))
    crops = (torch.zeros(2, CHANNELS, SIDE, SIDE),)
    embedded = _to_onnx(completion, crops, ({0: torch.export.Dim("things")},), ["completion"])
    settings = {**_settings(cfg, model), "completion_classes": completion.class_names}
    proto.metadata_props.add(key=SETTINGS, value=json.dumps(settings))
    proto.metadata_props.add(key=COMPLETION, value=base64.b64encode(embedded.SerializeToString()))
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())


def _exportable(cfg: CfgNode) -> CfgNode:
    """The same model on a CPU in fp32. A stock PanopticFPN becomes ours, with its merge."""
    if resizes_by_itself(cfg):
        raise UserError("Ensembles and test-time augmentation are not exported. Export one run.")
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.DEVICE, cfg.PANOPTIC_COMP.TEST_PRECISION = "cpu", "fp32"
    if meta_architecture(cfg) is PanopticFPN:
        cfg.MODEL.META_ARCHITECTURE = FusedPanopticFPN.__name__
        cfg.PANOPTIC_COMP.FUSION.ORDER = "score"
    if not issubclass(meta_architecture(cfg), UPSNet):
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} cannot be exported. Give one of our runs, or a "
            "PanopticFPN."
        )
    return cfg


def _settings(cfg: CfgNode, model: UPSNet) -> dict[str, Any]:
    if isinstance(model.merger, PanopticHead):
        merger = {"panoptic_head": asdict(model.merger)}
    else:
        calibration, categories = calibration_of(cfg), categories_of(cfg)
        named = replace(calibration, things=categories.thing_names)
        merger = {"calibration": named.to_json(), "limits": merge_limits(cfg)}
    return {
        "format_version": FORMAT_VERSION,
        "categories": categories_of(cfg).to_coco(),
        "image_format": cfg.INPUT.FORMAT,
        "short_side": cfg.INPUT.MIN_SIZE_TEST,
        "max_side": cfg.INPUT.MAX_SIZE_TEST,
        "size_divisibility": max(model.backbone.size_divisibility, 1),
        "least_score": cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
        "semantic_stride": getattr(model.sem_seg_head, "common_stride", 1),
        "merged_things": model.merged_things,
        "learned_orders": cfg.PANOPTIC_COMP.OCCLUSION.HEADS,
        **merger,
    }


def _to_onnx(
    module: nn.Module, example: tuple[Tensor, ...], shapes: Sequence[Any], names: Sequence[str]
) -> Any:
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns of its own libraries' deprecations
        program = torch.onnx.export(
            module,
            example,
            dynamo=True,
            dynamic_shapes=tuple(shapes),
            output_names=names,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter notes each node's stack trace, which would give away the user's paths.
    for graph in (proto.graph, *proto.functions):
        for node in graph.node:
            del node.metadata_props[:]
    return proto


def _check_replaceable(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise UserError(f"--out is {path}. Name an .onnx file.")
    if path.exists() and SETTINGS.encode() not in path.read_bytes():
        raise UserError(f"{path} was not written by export. Choose another --out.")
