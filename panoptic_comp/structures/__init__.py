"""The value types that pass between the parts of the package. They import without torch."""

from panoptic_comp.structures.categories import Categories, Color
from panoptic_comp.structures.evidence import Evidence
from panoptic_comp.structures.panoptic import VOID, Panoptic, Segment, Size

__all__ = ["VOID", "Categories", "Color", "Evidence", "Panoptic", "Segment", "Size"]
