"""How the operators that torch's exporter lacks, or gets wrong, are written in ONNX."""

from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset20 as op

import panoptic_comp.ops.nms  # noqa: F401 (it registers the operator)

OPSET = 20


def _integers(*values: int) -> Any:
    return op.Constant(value_ints=values)


def _nms(boxes: Any, scores: Any, groups: Any, threshold: float, limit: int) -> Any:
    """For one image. Each group's boxes are moved apart from the other groups'."""
    step = op.Add(op.ReduceMax(boxes), op.Constant(value_float=1.0))
    shifts = op.Mul(op.Unsqueeze(op.Cast(groups, to=TensorProto.FLOAT), _integers(1)), step)
    kept = op.NonMaxSuppression(
        op.Add(boxes, shifts),
        op.Unsqueeze(scores, _integers(1)),
        _integers(limit),
        op.Constant(value_floats=[threshold]),
        op.Constant(value_floats=[-1e30]),
    )
    padded = op.Concat(
        op.Gather(kept, op.Constant(value_int=2), axis=1), _integers(*[-1] * limit), axis=0
    )
    return op.Reshape(op.Slice(padded, _integers(0), _integers(limit)), _integers(1, limit))


def _roi_align(
    x: Any, rois: Any, scale: float, height: int, width: int, sampling_ratio: int, aligned: bool
) -> Any:
    return op.RoiAlign(
        x,
        op.Slice(rois, _integers(1), _integers(5), _integers(1)),
        op.Cast(op.Gather(rois, op.Constant(value_int=0), axis=1), to=TensorProto.INT64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=max(sampling_ratio, 0),
        spatial_scale=scale,
    )


def _deform_conv(
    x: Any,
    weight: Any,
    offset: Any,
    mask: Any,
    bias: Any,
    stride_y: int,
    stride_x: int,
    padding_y: int,
    padding_x: int,
    dilation_y: int,
    dilation_x: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Any:
    return op.DeformConv(
        *(x, weight, offset, bias, mask if use_mask else None),
        strides=[stride_y, stride_x],
        pads=[padding_y, padding_x] * 2,
        dilations=[dilation_y, dilation_x],
        group=groups,
        offset_group=offset_groups,
    )


def _antialiased_bicubic(x: Any, size: Any, align_corners: bool, scales: Any = None) -> Any:
    """A ViT resizes its position embedding so. With antialiasing, torch follows Pillow's filter."""
    sides = [
        _integers(side) if isinstance(side, int) else op.Reshape(side, _integers(1))
        for side in size
    ]
    return op.Resize(
        *(x, None, None, op.Concat(op.Shape(x, end=2), *sides, axis=0)),
        mode="cubic",
        antialias=1,
        cubic_coeff_a=-0.5,
        exclude_outside=1,
        coordinate_transformation_mode="align_corners" if align_corners else "half_pixel",
    )


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.panoptic_comp.nms.default: _nms,
    torch.ops.torchvision.roi_align.default: _roi_align,
    torch.ops.torchvision.deform_conv2d.default: _deform_conv,
    torch.ops.aten._upsample_bicubic2d_aa.vec: _antialiased_bicubic,
}
