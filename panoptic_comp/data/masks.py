"""Instance masks that share an id map."""

import torch
import torch.nn.functional as F
from torch import Tensor

# A mask is read at this many points along each side of a cell.
SAMPLES = 3


class SegmentMasks:
    """Masks that share one id map; a stand-in for Detectron2's `BitMasks` in training.

    RoI sampling copies a mask for each of 512 RoIs, which as bitmaps takes half a gigabyte.
    """

    def __init__(self, id_map: Tensor, ids: Tensor, uncut: Tensor | None = None) -> None:
        self.id_map = id_map  # (H, W)
        self.ids = ids  # (N,)
        # (ids, H, W) bool: the masks with their hidden parts, if those are to be learnt.
        self.uncut = uncut

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: int | slice | Tensor) -> "SegmentMasks":
        return SegmentMasks(self.id_map, self.ids[rows].reshape(-1), self.uncut)

    def to(self, device: torch.device | str) -> "SegmentMasks":
        uncut = None if self.uncut is None else self.uncut.to(device)
        return SegmentMasks(self.id_map.to(device), self.ids.to(device), uncut)

    @property
    def tensor(self) -> Tensor:
        """(N, H, W) bool."""
        return (
            self.id_map == self.ids[:, None, None] if self.uncut is None else self.uncut[self.ids]
        )

    def crop_and_resize(self, boxes: Tensor, mask_size: int) -> Tensor:
        """(N, mask_size, mask_size): whether a mask fills half or more of each cell of its box."""
        ys, xs = cell_centres(boxes, mask_size * SAMPLES, self.id_map.shape)
        ids = self.ids[:, None, None]
        hits = self.id_map[ys, xs] == ids if self.uncut is None else self.uncut[ids, ys, xs]
        return filled_cells(hits)


def cell_centres(boxes: Tensor, side: int, size: Tensor | torch.Size) -> tuple[Tensor, Tensor]:
    """(N, side, 1) rows and (N, 1, side) columns, in an image of `size`, or of (N, 2) sizes."""
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    x0, y0, x1, y1 = boxes[:, :, None].unbind(1)
    height, width = size[:, :, None].unbind(1) if isinstance(size, Tensor) else size
    ys = (y0 + steps * (y1 - y0)).long().clamp(min=0).clamp(max=height - 1)
    xs = (x0 + steps * (x1 - x0)).long().clamp(min=0).clamp(max=width - 1)
    return ys[:, :, None], xs[:, None, :]


def filled_cells(hits: Tensor) -> Tensor:
    """(N, k, k): the cells in which half or more of their SAMPLES x SAMPLES points are hits."""
    return F.avg_pool2d(hits[:, None].float(), SAMPLES)[:, 0] >= 0.5
