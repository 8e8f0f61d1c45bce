"""Writing the COCO panoptic format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from panoptic_comp.files import replacing, write_json
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal


class PanopticWriter:
    """Writes `labels` and, in the folder named like it, the PNGs."""

    def __init__(self, labels: Path, categories: Categories) -> None:
        self.labels = labels
        self.categories = categories
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(
        self,
        name: str,
        png_name: str,
        panoptic: Panoptic,
        image_id: Any = None,
        amodal: Mapping[int, Amodal] | None = None,
    ) -> None:
        """Add the photograph `name`, which is also its id unless it has another."""
        image, annotation = self.write(name, png_name, panoptic, image_id, amodal)
        self.images.append(image)
        self.annotations.append(annotation)

    def write(
        self,
        name: str,
        png_name: str,
        panoptic: Panoptic,
        image_id: Any = None,
        amodal: Mapping[int, Amodal] | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Write only the PNG, and return its entries for "images" and "annotations"."""
        image_id = name if image_id is None else image_id
        height, width = panoptic.ids.shape
        segments = self._describe(panoptic, amodal or {})
        with replacing(self.labels.with_suffix("") / png_name) as scratch:
            scratch.write_bytes(_encode_ids(panoptic.ids))
        return (
            {"id": image_id, "file_name": name, "height": height, "width": width},
            {"image_id": image_id, "file_name": png_name, "segments_info": segments},
        )

    def finish(self, info: dict[str, Any] | None = None) -> None:
        content = {"info": info or {}, "images": self.images, "annotations": self.annotations}
        write_json(self.labels, {**content, "categories": self.categories.to_coco()})

    def _describe(self, panoptic: Panoptic, amodal: Mapping[int, Amodal]) -> list[dict[str, Any]]:
        areas, boxes = panoptic.areas().tolist(), panoptic.boxes().tolist()
        return [
            {
                "id": segment.id,
                "category_id": self.categories.ids[segment.category],
                "iscrowd": int(segment.is_crowd),
                "area": area,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                **({} if segment.score is None else {"score": segment.score}),
                **(amodal[segment.id].to_coco() if segment.id in amodal else {}),
            }
            for segment, area, (x0, y0, x1, y1) in zip(panoptic.segments, areas, boxes, strict=True)
        ]


def _encode_ids(ids: np.ndarray) -> bytes:
    """A PNG in which a pixel's id is R + 256 G + 256² B, the bytes of a little-endian integer."""
    channels = np.ascontiguousarray(ids, "<u4").view(np.uint8).reshape(*ids.shape, 4)
    return cv2.imencode(".png", cv2.cvtColor(channels, cv2.COLOR_RGBA2BGR))[1].tobytes()
