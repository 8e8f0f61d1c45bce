"""Windows: boxes with a margin, in which masks are redrawn.

Shapes: M maps of C channels and (h, w) cells, R windows, k cells a side of a window.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.ops.boxes import clip_boxes
from panoptic_comp.ops.resample import centres, inside, paste

# A window reaches past each edge of its box by this share of the box, and these pixels more.
_MARGIN, _MARGIN_PIXELS = 0.1, 4


class Grid(NamedTuple):
    """The centres of the windows' cells, in pixels. Each is (R, k)."""

    ys: Tensor
    xs: Tensor


def windows_around(boxes: Tensor) -> Tensor:
    low, high = boxes.split(2, -1)
    margin = _MARGIN * (high - low) + _MARGIN_PIXELS
    return torch.cat([low - margin, high + margin], -1)


def grid_of(windows: Tensor, side: int) -> Grid:
    x0, y0, x1, y1 = windows.split(1, -1)
    steps = centres(0, side, windows) / side
    return Grid(y0 + steps * (y1 - y0), x0 + steps * (x1 - x0))


def read_maps(maps: Tensor, stride: int, indices: Tensor, grid: Grid) -> Tensor:
    """(R, C, k, k) in fp32: each window's cells on the map with its index. Edges repeat.

    It is RoIAlign with one sample to a cell, without the table of taps that ours builds on a CPU.
    """
    count, channels, height, width = maps.shape
    # Laid one under another, the maps are read in one call.
    tall = maps.transpose(0, 1).reshape(1, channels, count * height, width).float()
    ys = ((grid.ys / stride).clamp(0.5, height - 0.5) + indices[:, None] * height) / tall.shape[2]
    xs = (grid.xs / stride).clamp(0.5, width - 0.5) / width
    points = torch.stack(torch.broadcast_tensors(2 * xs[:, None] - 1, 2 * ys[:, :, None] - 1), 3)
    cells = F.grid_sample(tall, points.flatten(0, 1)[None], align_corners=False)
    return cells[0].unflatten(1, ys.shape).transpose(0, 1)


def cropped_to_masks(logits: Tensor, windows: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes around (R, k, k) masks within images of (R, 2) sizes, and the logits over them.

    An empty mask keeps its whole window.
    """
    side, frames = logits.shape[1], F.pad(sizes.flip(1), (2, 0))
    is_inside = (logits > 0) & inside(frames, *grid_of(windows, side))
    is_used = torch.stack([is_inside.any(1), is_inside.any(2)], 1).float()  # x, then y
    # Half a cell is added all round, since a mask fades out across the edge of its box.
    before, after = ((x.argmax(2) - 0.5).clamp(min=0) / side for x in (is_used, is_used.flip(2)))
    low, high = windows.split(2, 1)
    boxes = torch.cat([low + before * (high - low), high - after * (high - low)], 1)
    boxes = clip_boxes(boxes, sizes)
    return boxes, paste(logits, windows, *grid_of(boxes, side))
