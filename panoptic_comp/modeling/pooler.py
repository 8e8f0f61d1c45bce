"""Detectron2's RoI pooler, with our RoIAlign on CPUs."""

from collections.abc import Sequence

from detectron2.modeling.poolers import (
    ROIPooler,
    assign_boxes_to_levels,
    convert_boxes_to_pooler_format,
)
from detectron2.structures import Boxes
from torch import Tensor

from panoptic_comp.ops.roi_align import pyramid_roi_align


class PortableROIPooler(ROIPooler):
    """`ROIAlignV2`, always in fp32."""

    def __init__(self, side: int, scales: Sequence[float], sampling_ratio: int) -> None:
        super().__init__(side, scales, sampling_ratio, "ROIAlignV2")
        self.scales = scales
        self.sampling_ratio = sampling_ratio

    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        if x[0].is_cuda:
            # In half precision Detectron2 would round the boxes too.
            return super().forward([level.float() for level in x], box_lists)
        levels = assign_boxes_to_levels(
            box_lists, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        rois = convert_boxes_to_pooler_format(box_lists)
        return pyramid_roi_align(
            x, self.scales, rois, levels, self.output_size[0], self.sampling_ratio
        )
