"""What a stock `ROIPooler` gives, in fp32, and with no wait for the device."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from detectron2.layers import ROIAlign
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor

from panoptic_comp.ops import backends
from panoptic_comp.ops.boxes import box_areas
from panoptic_comp.ops.roi_align import pyramid_roi_align

# A mask's mean is taken over this many cells a side.
_MEAN_SIDE = 7


def pool_regions(pooler: ROIPooler, pyramid: Sequence[Tensor], regions: Tensor) -> Tensor:
    """(R, D, k, k) features of (R, 5) regions: an image's index, and a box."""
    sides = box_areas(regions[:, 1:]).sqrt() / pooler.canonical_box_size
    levels = (pooler.canonical_level + torch.log2(sides + 1e-8)).floor()
    # Clamping comes last, so that a diverged model's NaN cannot become an index out of range.
    levels = levels.long().clamp(pooler.min_level, pooler.max_level) - pooler.min_level
    first = pooler.level_poolers[0]
    has_fast_form = backends.is_on_host(regions) or backends.suits_triton(regions)
    if has_fast_form and isinstance(first, ROIAlign) and first.aligned:
        scales = [level.spatial_scale for level in pooler.level_poolers]
        side = pooler.output_size[0]
        return pyramid_roi_align(pyramid, scales, regions, levels, side, first.sampling_ratio)
    # Every level pools every region. The boxes of other levels are emptied, and so cost little.
    pooled = []
    for index, (pool, level) in enumerate(zip(pooler.level_poolers, pyramid, strict=True)):
        is_own = (levels == index)[:, None]
        pooled.append(pool(level.float(), regions * is_own) * is_own[..., None, None])
    return sum(pooled[1:], pooled[0])


def masked_means(
    pyramid: Sequence[Tensor], strides: tuple[int, ...], regions: Tensor, masks: Tensor
) -> Tensor:
    """(R, D): the mean features of (R, m, m) soft masks. An empty one takes its whole region."""
    cells = pool_regions(aligned_pooler(_MEAN_SIDE, strides, 1), pyramid, regions)
    weights = F.adaptive_avg_pool2d(masks[:, None], _MEAN_SIDE) + 1e-3
    return (cells * weights).sum((2, 3)) / weights.sum((2, 3))


@cache
def aligned_pooler(side: int, strides: tuple[int, ...], sampling_ratio: int) -> ROIPooler:
    return ROIPooler(side, [1 / stride for stride in strides], sampling_ratio, "ROIAlignV2")
