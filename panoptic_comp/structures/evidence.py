"""What any source believes about one image, before any decision.

Shapes: N detections, m cells a side of a mask, C semantic channels of (h, w) cells.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from panoptic_comp.structures.panoptic import Size

Array = Any  # a tensor on any device, or a NumPy array

# Among the network's outputs, a learned order's name follows this.
ORDER_PREFIX = "occlusion_logits/"


@dataclass(frozen=True)
class Evidence:
    """Detections and, if the source has them, semantic logits. A merger makes it a `Panoptic`."""

    boxes: Array  # (N, 4) x0, y0, x1, y1, in pixels of the network's input
    classes: Array  # (N,) indices of thing classes
    scores: Array  # (N,)
    mask_logits: Array  # (N, m, m), each spanning its box
    input_size: Size  # the height and width that the network saw, without padding
    original_size: Size  # the height and width of the panoptic map to make
    # (C, h, w), with a channel for each class, things first. The cells may go on over padding.
    semantic_logits: Array | None = None
    semantic_stride: int = 1  # input pixels to a cell's side
    # True for PanopticFPN's layout: one channel for all things, and then the stuff.
    merged_things: bool = False
    # By learned order, (N, N): positive where the row is in front of the column.
    occlusion_logits: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, Array],
        input_sizes: Sequence[Any],
        original_sizes: Sequence[Size],
        semantic_stride: int,
        merged_things: bool,
    ) -> list["Evidence"]:
        """Each image's, from the network's outputs for a batch, without the rows of padding."""
        counts, semantic = (outputs["scores"] > 0).sum(1).tolist(), outputs.get("semantic_logits")
        return [
            cls(
                boxes=outputs["boxes"][image, :count],
                classes=outputs["classes"][image, :count],
                scores=outputs["scores"][image, :count],
                mask_logits=outputs["mask_logits"][image, :count],
                input_size=input_sizes[image],
                original_size=original_sizes[image],
                semantic_logits=None if semantic is None else semantic[image],
                semantic_stride=semantic_stride,
                merged_things=merged_things,
                occlusion_logits={
                    key.removeprefix(ORDER_PREFIX): pairs[image, :count, :count]
                    for key, pairs in outputs.items()
                    if key.startswith(ORDER_PREFIX)
                },
            )
            for image, count in enumerate(counts)
        ]

    def boxes_at(self, size: Size) -> Array:
        """(N, 4) boxes in an image of another size."""
        boxes = self.boxes * 1.0
        boxes[:, 0::2] *= size[1] / self.input_size[1]
        boxes[:, 1::2] *= size[0] / self.input_size[0]
        return boxes

    def select(self, rows: Array | slice) -> "Evidence":
        """The same evidence with some of its detections."""
        return replace(
            self,
            boxes=self.boxes[rows],
            classes=self.classes[rows],
            scores=self.scores[rows],
            mask_logits=self.mask_logits[rows],
            occlusion_logits={
                n: pairs[rows][:, rows] for n, pairs in self.occlusion_logits.items()
            },
        )
