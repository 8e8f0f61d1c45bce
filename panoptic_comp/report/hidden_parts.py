"""Drawing what is hidden as a technical drawing would: hatched, inside a dashed outline."""

from collections.abc import Mapping
from typing import TypeGuard

import cv2
import numpy as np

from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

# A thing with more than this share visible is drawn as whole. Slivers would only add clutter.
_NEARLY_WHOLE = 0.95
_MAX_NAMED_OCCLUDERS = 2
_SHADOW, _HATCH_OPACITY = 0.75, 0.7


def draw_hidden_parts(
    pixels: np.ndarray,
    positions: np.ndarray,
    panoptic: Panoptic,
    amodal: Mapping[int, Amodal],
    palette: np.ndarray,
) -> None:
    """Draw on the (H, W, 3) `pixels`. What is in front also casts a shadow on what it hides.

    Args:
        positions: (H, W) each pixel's place in `panoptic.segments`, counted from 1.
        palette: (1 + N, 3) the colour of each place.
    """
    unit = max(1, round(max(positions.shape) / 500))  # a line's width
    scale = np.tile(np.divide(positions.shape, panoptic.ids.shape)[::-1], 2)
    outlines = []
    for place, segment in enumerate(panoptic.segments, 1):
        if not _is_hidden(completion := amodal.get(segment.id)):
            continue
        x0, y0, x1, y1 = np.rint(scale * completion.box).astype(int).tolist()
        if x0 == x1 or y0 == y1:
            continue
        whole = cv2.resize(255 * completion.crop().astype(np.uint8), (x1 - x0, y1 - y0)) > 127
        window, is_visible = pixels[y0:y1, x0:x1], positions[y0:y1, x0:x1] == place
        is_hidden = whole & ~is_visible
        _cast_shadow(window, is_hidden, is_visible, reach=6 * unit)
        rows, columns = np.ogrid[y0:y1, x0:x1]
        hatched = is_hidden & ((columns + rows * (-1) ** segment.id) % (7 * unit) < 2 * unit)
        window[hatched] = _HATCH_OPACITY * palette[place] + (1 - _HATCH_OPACITY) * window[hatched]
        outlines.append(
            (np.add(_hidden_outline(whole, is_visible, unit), (x0, y0)), palette[place])
        )
    for dashes, color in outlines:
        strokes = list(dashes.astype(np.int32))
        cv2.polylines(pixels, strokes, False, (0, 0, 0), 2 * unit + 1, cv2.LINE_AA)
        cv2.polylines(pixels, strokes, False, color.tolist(), unit + 1, cv2.LINE_AA)


def order_captions(
    panoptic: Panoptic, categories: Categories, amodal: Mapping[int, Amodal]
) -> list[list[str]]:
    """For each segment, a caption that says what it is behind, and then shorter ones."""
    names = {segment.id: categories.names[segment.category] for segment in panoptic.segments}
    short = {id_: f"#{id_}" if id_ in amodal else name for id_, name in names.items()}
    captions = []
    for id_, name in names.items():
        texts = [f"{name} #{id_}", short[id_]] if id_ in amodal else [name]
        if _is_hidden(completion := amodal.get(id_)):
            front = ", ".join(short[other] for other in completion.hidden_by[:_MAX_NAMED_OCCLUDERS])
            share = f"{1 - completion.visible_fraction:.0%}"
            if front:
                texts[:1] = f"{texts[0]}\n{share} behind {front}", f"{short[id_]} behind {front}"
            else:
                texts.insert(0, f"{texts[0]}\n{share} hidden")
        captions.append(texts)
    return captions


def _is_hidden(completion: Amodal | None) -> TypeGuard[Amodal]:
    return completion is not None and completion.visible_fraction < _NEARLY_WHOLE


def _cast_shadow(
    pixels: np.ndarray, is_hidden: np.ndarray, is_visible: np.ndarray, reach: int
) -> None:
    distance = cv2.distanceTransform((~is_hidden).view(np.uint8), cv2.DIST_L2, 3)
    shaded = is_visible & (distance < reach) & (distance > 1)
    pixels[shaded] = pixels[shaded] * (1 - _SHADOW * (1 - distance[shaded, None] / reach))


def _hidden_outline(whole: np.ndarray, is_visible: np.ndarray, unit: int) -> np.ndarray:
    """(dashes, 2, 2): the ends, as x and y, of dashes along the outline where it is hidden."""
    contours, _ = cv2.findContours(whole.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    near_visible = cv2.dilate(is_visible.view(np.uint8), np.ones((3, 3), np.uint8))
    length, period = 4 * unit, 9 * unit
    dashes = [np.zeros((0, 2, 2), dtype=np.int32)]
    for contour in contours:
        dashes.append(np.stack([contour[:-length:period, 0], contour[length::period, 0]], 1))
    ends = np.concatenate(dashes)
    return ends[~near_visible[ends[..., 1], ends[..., 0]].all(1)]
