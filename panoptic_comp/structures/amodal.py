"""A thing's whole extent, hidden part included, and what hides it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from panoptic_comp.structures.panoptic import Size


@dataclass(frozen=True)
class Amodal:
    """The mask is kept as run lengths, so that hundreds of things in a large image stay small."""

    size: Size  # of the image
    box: tuple[int, int, int, int]  # x0, y0, x1, y1
    counts: bytes  # COCO's run lengths of the mask inside the box
    visible_fraction: float
    hidden_by: tuple[int, ...]  # segment ids; the one that hides most comes first

    @classmethod
    def from_crop(
        cls,
        crop: np.ndarray,
        corner: tuple[int, int],
        size: Size,
        visible_area: int,
        hidden_by: tuple[int, ...] = (),
    ) -> "Amodal":
        """`crop` holds the whole mask, and its top left pixel is at `corner` (x, y)."""
        top, bottom = np.flatnonzero(crop.any(1))[[0, -1]].tolist()
        left, right = np.flatnonzero(crop.any(0))[[0, -1]].tolist()
        crop = crop[top : bottom + 1, left : right + 1]
        x, y = corner
        box = (x + left, y + top, x + right + 1, y + bottom + 1)
        counts = coco_mask.encode(np.asfortranarray(crop, dtype=np.uint8))["counts"]
        return cls(size, box, counts, visible_area / int(np.count_nonzero(crop)), hidden_by)

    def crop(self) -> np.ndarray:
        """The boolean mask inside `box`."""
        x0, y0, x1, y1 = self.box
        return coco_mask.decode({"size": [y1 - y0, x1 - x0], "counts": self.counts}).view(bool)

    def mask(self) -> np.ndarray:
        """The (H, W) boolean mask."""
        x0, y0, x1, y1 = self.box
        mask = np.zeros(self.size, dtype=bool)
        mask[y0:y1, x0:x1] = self.crop()
        return mask

    def to_coco(self) -> dict[str, Any]:
        """The fields that a thing's entry in `segments_info` gains."""
        return {
            "amodal_mask": {"size": list(self.size), "counts": self._image_counts()},
            "visible_fraction": self.visible_fraction,
            "hidden_by": list(self.hidden_by),
        }

    def _image_counts(self) -> str:
        """The run lengths over the whole image, found without making a mask of that size."""
        height, width = self.size
        columns, rows = np.nonzero(np.diff(self.crop().T, axis=1, prepend=False, append=False))
        changes, repeats = np.unique(
            (columns + self.box[0]) * height + rows + self.box[1], return_counts=True
        )
        # A run that ends at a column's foot and one that starts atop the next are the same run.
        changes = changes[(repeats == 1) & (changes < height * width)]
        runs = np.diff(changes, prepend=0, append=height * width).tolist()
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return rle["counts"].decode()
