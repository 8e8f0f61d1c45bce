"""What the detections around one say about it: where they lie, and whether they repeat it.

Shapes: B images, N detections, R of them being refined, J neighbours of each, T traits, m cells a
side of a mask, k of a window.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoptic_comp.modeling.layers import dense_stack
from panoptic_comp.modeling.refinement.windows import Grid
from panoptic_comp.ops.boxes import box_areas, box_iou
from panoptic_comp.ops.resample import paste

_NEIGHBOURS = 12
_PAIR_TRAITS = 14  # ten numbers, and the four offsets between the boxes
# Some maps are means of the neighbours' masks, which suits duplicates. The others are sums, which
# suits the several things that may hide one.
_MEANS, _SUMS = 2, 4
NEIGHBOUR_MAPS = _MEANS + _SUMS


class Candidates(NamedTuple):
    """The first pass's detections. Each field starts with (B, N)."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor  # 0 for padding
    mask_logits: Tensor  # (B, N, m, m)
    traits: Tensor  # (B, N, T): the scores, the size, and the mean features of the mask


class Neighbours(nn.Module):
    def __init__(self, traits: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            dense_stack([traits, 2 * width], width, 0.1), nn.LayerNorm(width)
        )
        self.relate = dense_stack([_PAIR_TRAITS + 2 * width, width], width, output_std=0.1)
        self.weigh = dense_stack([width], NEIGHBOUR_MAPS, output_std=0.05)
        self.sum_up = dense_stack([3 * width, 2 * width], width, output_std=0.05)

    def forward(self, candidates: Candidates, rows: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """For (R,) rows of the flattened batch: (R, width) contexts, and (R, maps, k, k)."""
        flat = Candidates(*(part.flatten(0, 1) for part in candidates))
        with torch.autocast(rows.device.type, enabled=False):
            group, is_real = _groups(candidates, rows)
            masks = _masks_on(grid, flat, group) * is_real[..., None, None]
            pair_traits = _pair_traits(flat, group, masks, grid)
        embedded = self.embed(flat.traits).float()[group]
        own = embedded[:, :1]
        pairs = self.relate(torch.cat([pair_traits, embedded * own, embedded - own], 2)).relu()
        pairs = pairs * is_real[..., None]
        means, sums = self.weigh(pairs).float().mT.split([_MEANS, _SUMS], 1)
        weights = torch.cat([means.where(is_real[:, None], -1e4).softmax(2), sums.sigmoid()], 1)
        maps = (weights @ masks.flatten(2)).unflatten(2, masks.shape[2:])
        summary = torch.cat([own[:, 0], pairs.amax(1), pairs.mean(1)], 1)
        return own[:, 0] + self.sum_up(summary), maps


def _groups(candidates: Candidates, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each (R, 1 + J): the row and its neighbours, and which are no padding."""
    count = candidates.scores.shape[1]
    images, own = rows // count, candidates.boxes.flatten(0, 1)[rows, None]
    # The low power keeps a large thing in front among the neighbours of a small one.
    bonds = box_iou(own, candidates.boxes[images])[:, 0] ** 0.25 * candidates.scores[images]
    is_self = torch.arange(count, device=rows.device) == (rows % count)[:, None]
    bonds, slots = bonds.where(~is_self, 2).topk(min(1 + _NEIGHBOURS, count))
    return images[:, None] * count + slots, bonds > 0


def _masks_on(grid: Grid, flat: Candidates, group: Tensor) -> Tensor:
    """(R, 1 + J, k, k) probabilities."""
    masks = flat.mask_logits.sigmoid()[group]
    return paste(masks, flat.boxes[group], grid.ys[:, None], grid.xs[:, None], fades=True)


def _pair_traits(flat: Candidates, group: Tensor, masks: Tensor, grid: Grid) -> Tensor:
    """(R, 1 + J, traits), each scaled to about ±1."""
    boxes, scores, classes = flat.boxes[group], flat.scores[group], flat.classes[group]
    areas = (flat.mask_logits.sigmoid().mean((1, 2)) * box_areas(flat.boxes) + 1)[group]
    cell = (grid.ys[:, 1:2] - grid.ys[:, :1]) * (grid.xs[:, 1:2] - grid.xs[:, :1])
    shared = (masks.minimum(masks[:, :1]).sum((2, 3)) * cell).minimum(areas.minimum(areas[:, :1]))
    sides = (boxes[:, :1, 2:] - boxes[:, :1, :2] + 1).repeat(1, 1, 2)
    looks = F.normalize(flat.traits, dim=1)[group]
    numbers = [
        2 * shared / (areas + areas[:, :1] - shared),
        2 * shared / areas,
        2 * shared / areas[:, :1],
        2 * box_iou(boxes[:, :1], boxes)[:, 0],
        (areas / areas[:, :1]).log() / 2,
        (classes == classes[:, :1]).float(),
        2 * scores,
        (8 * (scores - scores[:, :1])).tanh(),
        4 * (looks * looks[:, :1]).sum(2) - 3,
        (group == group[:, :1]).float(),
    ]
    return torch.cat([torch.stack(numbers, 2), (2 * (boxes - boxes[:, :1]) / sides).asinh()], 2)
