"""The atlas of a mixture's parts (Sarkaar 2020, figures 4.6 to 4.8).

Shapes: M components, k cells a side of a box's features, m cells a side of its mask.
"""

import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from panoptic_comp.report.captions import label_font
from panoptic_comp.report.html import write_page
from panoptic_comp.report.overlay import crop_around
from panoptic_comp.structures import Categories

POSTERIOR_THRESHOLD = 0.8
_PATCHES, _COMPONENTS_PER_CLASS = 12, 5
_PATCH_SIDE, _PANEL_SIDE = 72, 336
# A patch shows this many cells' width, so that the cell can be recognised.
_PATCH_CONTEXT = 2


@dataclass(frozen=True)
class Detection:
    image_name: str
    photo: np.ndarray
    box: list[float]  # in the photograph
    category: int
    score: float
    posteriors: np.ndarray  # (M, k, k)
    # These three are probabilities. A model may lack either attention.
    mask: np.ndarray  # (m, m)
    foreground_attention: np.ndarray | None  # (k, k)
    subject_attention: np.ndarray | None  # (m, m)


class Atlas:
    """Counts the cells that one component explains, and keeps a bounded sample of their patches."""

    def __init__(self, categories: Categories, components: int) -> None:
        self.categories = categories
        self.detections = 0
        self.usage = np.zeros(components)  # posteriors, summed over all cells
        self.cells = np.zeros((categories.num_things, components), dtype=np.int64)
        self.patches: dict[tuple[int, int], list[Image.Image]] = defaultdict(list)
        self._sources = np.zeros_like(self.cells)  # detections that offered a patch
        self._random = random.Random(0)

    def add(self, detection: Detection) -> None:
        """Only cells inside the mask count, and a detection gives one patch for each component."""
        self.detections += 1
        self.usage += detection.posteriors.sum((1, 2))
        side = detection.posteriors.shape[1]
        on_object = cv2.resize(detection.mask, (side, side), interpolation=cv2.INTER_AREA) >= 0.5
        explained = (detection.posteriors > POSTERIOR_THRESHOLD) & on_object
        self.cells[detection.category] += explained.sum((1, 2))
        x0, y0, x1, y1 = detection.box
        xs, ys = np.linspace(x0, x1, side + 1), np.linspace(y0, y1, side + 1)
        for component in np.flatnonzero(explained.any((1, 2))).tolist():
            key = detection.category, component
            self._sources[key] += 1
            # Reservoir sampling: every detection is equally likely to be shown.
            slot = self._random.randrange(self._sources[key])
            if slot < _PATCHES:
                row, column = self._random.choice(np.argwhere(explained[component]).tolist())
                cell = xs[column], ys[row], xs[column + 1], ys[row + 1]
                patch = crop_around(detection.photo, cell, _PATCH_CONTEXT, _PATCH_SIDE)[0]
                if len(self.patches[key]) < _PATCHES:
                    self.patches[key].append(patch)
                else:
                    self.patches[key][slot] = patch


def write_atlas(folder: Path, atlas: Atlas, detection: Detection, images: int) -> Path:
    shares = 100 * atlas.usage / atlas.usage.sum()
    return write_page(
        folder / "parts.html",
        "parts.html",
        images=images,
        detections=atlas.detections,
        threshold=POSTERIOR_THRESHOLD,
        usage=[(index, float(shares[index])) for index in np.argsort(-shares).tolist()],
        classes=[
            (name, parts)
            for category, name in enumerate(atlas.categories.names[: len(atlas.cells)])
            if (parts := _parts_of(atlas, category))
        ],
        detection=detection,
        detection_class=atlas.categories.names[detection.category],
        panels=_panels(detection),
    )


def _parts_of(atlas: Atlas, category: int) -> list[dict[str, Any]]:
    cells = atlas.cells[category]
    return [
        {
            "component": component,
            "cells": int(cells[component]),
            "share": float(100 * cells[component] / atlas.cells[:, component].sum()),
            "patches": atlas.patches[category, component],
        }
        for component in np.argsort(-cells)[:_COMPONENTS_PER_CLASS].tolist()
        if cells[component]
    ]


def _panels(detection: Detection) -> list[tuple[str, Image.Image]]:
    """The box is stretched to a square, as its features are."""
    size = _PANEL_SIDE, _PANEL_SIDE
    height, width = detection.photo.shape[:2]
    x0, y0, x1, y1 = np.clip(detection.box, 0, [width, height] * 2).tolist()
    crop = Image.fromarray(detection.photo).resize(size, box=(x0, y0, x1, y1))

    def tinted(colors: np.ndarray) -> Image.Image:
        tint = Image.fromarray(colors[..., :3]).resize(size, Image.Resampling.NEAREST)
        return Image.blend(crop.convert("L").convert("RGB"), tint, 0.65)

    winners = detection.posteriors.argmax(0)
    ranks = np.unique(winners, return_inverse=True)[1].reshape(winners.shape)
    part_map = tinted(colormaps["tab20"](ranks % 20, bytes=True))
    for cell, component in np.ndenumerate(winners):
        y, x = ((index + 0.5) * _PANEL_SIDE / len(winners) for index in cell)
        ImageDraw.Draw(part_map).text((x, y), str(component), "black", label_font(14), anchor="mm")
    maps = {
        "Foreground attention": detection.foreground_attention,
        "Subject attention": detection.subject_attention,
        "Mask": detection.mask,
    }
    heat = [
        (n, tinted(colormaps["viridis"](m, bytes=True))) for n, m in maps.items() if m is not None
    ]
    return [("Its box", crop), ("Part map", part_map), *heat]
