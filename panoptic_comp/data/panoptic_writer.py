"""Writing the COCO panoptic format."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from panoptic_comp.data.images import ids_to_colors
from panoptic_comp.data.masks import tight_boxes
from panoptic_comp.files import replacing, write_json
from panoptic_comp.structures import Categories, Panoptic


class PanopticWriter:
    """Writes `labels` and, in the folder named like it, the PNGs."""

    def __init__(self, labels: Path, categories: Categories) -> None:
        self.labels = labels
        self.categories = categories
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, name: str, png_name: str, panoptic: Panoptic, image_id: Any = None) -> None:
        """Add the photograph `name`, which is also its id unless it has another."""
        image_id = name if image_id is None else image_id
        with replacing(self.labels.with_suffix("") / png_name) as scratch:
            Image.fromarray(ids_to_colors(panoptic.ids)).save(scratch, "PNG")
        height, width = panoptic.ids.shape
        self.images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        self.annotations.append(
            {"image_id": image_id, "file_name": png_name, "segments_info": self._describe(panoptic)}
        )

    def finish(self, info: dict[str, Any] | None = None) -> None:
        content = {"info": info or {}, "images": self.images, "annotations": self.annotations}
        write_json(self.labels, {**content, "categories": self.categories.to_coco()})

    def _describe(self, panoptic: Panoptic) -> list[dict[str, Any]]:
        positions = panoptic.positions(panoptic.ids)
        areas = np.bincount(positions.ravel())[1:].tolist()
        boxes = tight_boxes(positions, len(panoptic.segments)).tolist()
        return [
            {
                "id": segment.id,
                "category_id": self.categories.ids[segment.category],
                "iscrowd": int(segment.is_crowd),
                "area": area,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                **({} if segment.score is None else {"score": segment.score}),
            }
            for segment, area, (x0, y0, x1, y1) in zip(panoptic.segments, areas, boxes, strict=True)
        ]
