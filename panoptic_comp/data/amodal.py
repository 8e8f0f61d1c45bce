"""True amodal labels: each thing's whole mask, and who hides whom."""

from dataclasses import dataclass

import numpy as np

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.formats import format_of
from panoptic_comp.data.outlines import Patch, decode_patch, to_rle
from panoptic_comp.data.shapes import shapes_of
from panoptic_comp.structures import Panoptic, Size

# Where a file gives no order, a thing hides another if it covers this share of the whole of it.
_MIN_HIDDEN = 0.02


@dataclass(frozen=True)
class AmodalLabels:
    """By the segment ids of the record's panoptic map."""

    patches: dict[int, Patch]  # the whole masks that are known
    in_front: set[tuple[int, int]]  # front, back
    size: Size

    @property
    def masks(self) -> dict[int, np.ndarray]:
        """The whole masks as (H, W) bool."""
        return {id_: patch.whole(self.size) for id_, patch in self.patches.items()}


def read_amodal(record: Record, truth: Panoptic | None = None) -> AmodalLabels | None:
    """None if the image has no amodal labels. `truth` is its panoptic map, if that is at hand."""
    reader = format_of(record)
    shapes = dict(enumerate(shapes_of(record), 1)) if reader.has_uncut_masks else {}
    if not any(shape.amodal or shape.occludes for shape in shapes.values()):
        return None
    truth = truth or reader.read_panoptic(record)
    size = record["height"], record["width"]
    things = {
        segment.id: shape
        for segment in truth.segments
        if (shape := shapes.get(segment.id)) and shape.is_thing and not shape.is_crowd
    }
    patches = {
        id_: decode_patch(to_rle(shape.amodal, size))
        for id_, shape in things.items()
        if shape.amodal
    }
    if record["lists_order"]:
        pairs = {(id_, back) for id_, shape in things.items() for back in shape.occludes or ()}
    else:
        pairs = _order_of_masks(patches, truth)
    return AmodalLabels(patches, {pair for pair in pairs if set(pair) <= things.keys()}, size)


def _order_of_masks(patches: dict[int, Patch], truth: Panoptic) -> set[tuple[int, int]]:
    """Of two things that reach behind each other, the one that hides more is in front."""
    hidden = {}
    for back, (window, mask) in patches.items():
        fronts, areas = np.unique(truth.ids[window][mask], return_counts=True)
        for front, area in zip(fronts.tolist(), areas.tolist(), strict=True):
            if front != back and area >= _MIN_HIDDEN * areas.sum():
                hidden[front, back] = area
    return {pair for pair, area in hidden.items() if area > hidden.get(pair[::-1], 0)}
