"""What any source believes about one image, before any decision."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from panoptic_comp.structures.panoptic import Size

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Evidence:
    """What a network believes about one image, before any decision."""

    boxes: Tensor  # (N, 4) x0, y0, x1, y1, in pixels of the network's input
    classes: Tensor  # (N,)
    scores: Tensor  # (N,)
    mask_logits: Tensor  # (N, m, m), each spanning its box
    # (C, h, w), for all classes, or for "any thing" and then the stuff. It may cover padding.
    semantic_logits: Tensor
    semantic_stride: int
    input_size: Size
    original_size: Size
    # By learned occlusion head, (N, N): positive where the row is in front of the column.
    verdicts: Mapping[str, Tensor] = field(default_factory=dict)

    def boxes_at(self, size: Size) -> Tensor:
        """(N, 4) boxes in an image of another size."""
        x_scale, y_scale = size[1] / self.input_size[1], size[0] / self.input_size[0]
        return self.boxes * self.boxes.new_tensor([x_scale, y_scale, x_scale, y_scale])

    def select(self, rows: Tensor | slice) -> Evidence:
        """The same evidence with some of its detections."""
        return replace(
            self,
            boxes=self.boxes[rows],
            classes=self.classes[rows],
            scores=self.scores[rows],
            mask_logits=self.mask_logits[rows],
            verdicts={name: pairs[rows][:, rows] for name, pairs in self.verdicts.items()},
        )
