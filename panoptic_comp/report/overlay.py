"""A panoptic map drawn over its photograph. The same map always gives the same picture."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image

from panoptic_comp.report.captions import Captions, edges
from panoptic_comp.report.captions import label_font as label_font
from panoptic_comp.report.colors import Shades, choose_shades, class_palette, thing_palette
from panoptic_comp.report.hidden_parts import draw_hidden_parts, order_captions
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

# The long side. Small pictures are enlarged so that the names can be read.
_MIN_SIDE, _MAX_SIDE = 512, 2048
OPACITY = 0.55
# Hidden parts are easier to judge where more of the photograph shows.
_AMODAL_OPACITY = 0.4
# Stuff that covers less than this share of the picture goes unnamed.
_MIN_NAMED_STUFF = 0.004


def fit_photo(photo: np.ndarray, long_side: int | None = None) -> np.ndarray:
    """The (H, W, 3) photograph at the size of its overlay."""
    height, width = photo.shape[:2]
    scale = (long_side or np.clip(max(height, width), _MIN_SIDE, _MAX_SIDE)) / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    # Averaging is slow, and interpolation skips no pixel until the picture is halved.
    method = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
    return cv2.resize(photo, size, interpolation=method)


def fit_positions(panoptic: Panoptic, photo: np.ndarray) -> np.ndarray:
    """Each pixel's place in `panoptic.segments`, counted from 1, at the size of `photo`."""
    ids = cv2.resize(panoptic.ids, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return panoptic.positions(ids)


def draw_overlay(
    photo: np.ndarray,
    panoptic: Panoptic,
    categories: Categories,
    long_side: int | None = None,
    amodal: Mapping[int, Amodal] | None = None,
    shades: Shades | None = None,
) -> Image.Image:
    """Segments are tinted, outlined and named. Void is darkened.

    Args:
        amodal: each thing's completion by its id, to draw what is hidden, and behind what.
        shades: given for a video's frames, whose things keep their shades and show their ids.
    """
    photo = fit_photo(photo, long_side)
    positions = fit_positions(panoptic, photo)
    if amodal is None:
        chosen = choose_shades(panoptic, categories.num_things, shades)
        palette, opacity = class_palette(panoptic, categories, chosen), OPACITY
        texts = _name_captions(panoptic, categories, with_ids=shades is not None)
    else:
        palette, opacity = thing_palette(panoptic, categories), _AMODAL_OPACITY
        texts = order_captions(panoptic, categories, amodal)
    # The photograph's own colours are halved, or they would pass for another tint.
    grey = cv2.cvtColor(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    photo = cv2.addWeighted(photo, 0.5, grey, 0.5, 0)
    pixels = cv2.addWeighted(palette.take(positions, 0), opacity, photo, 1 - opacity, 0)
    width = max(1, max(positions.shape) // 800)
    outlines = cv2.dilate(edges(positions).view(np.uint8), np.ones((width, width), np.uint8))
    pixels[np.nonzero(outlines)] = 255
    if amodal is not None:
        draw_hidden_parts(pixels, positions, panoptic, amodal, palette)

    captions = Captions(Image.fromarray(pixels), positions)
    areas = panoptic.areas() / panoptic.ids.size
    is_stuff = panoptic.classes() >= categories.num_things
    # Things come first, and of those the large ones, whose names matter most.
    for row in np.lexsort((-areas, is_stuff)).tolist():
        if not is_stuff[row] or areas[row] > _MIN_NAMED_STUFF:
            captions.add(row + 1, texts[row])
    return captions.picture


def _name_captions(panoptic: Panoptic, categories: Categories, with_ids: bool) -> list[list[str]]:
    """For each segment, its caption and then a shorter one."""
    texts = []
    for segment in panoptic.segments:
        name = categories.names[segment.category] + " (crowd)" * segment.is_crowd
        if with_ids and categories.is_thing(segment.category):
            texts.append([f"{name} #{segment.id}", f"#{segment.id}"])
        else:
            texts.append([name] if segment.score is None else [f"{name} {segment.score:.0%}", name])
    return texts


def crop_around(
    photo: np.ndarray, box: Sequence[float], context: float, side: int
) -> tuple[Image.Image, list[float]]:
    """A square of `side` pixels, `context` times as wide as the box, and the box within it."""
    x0, y0, x1, y1 = box
    span = max(round(context * max(x1 - x0, y1 - y0)), 8)
    left, top = round((x0 + x1 - span) / 2), round((y0 + y1 - span) / 2)
    window = photo[max(top, 0) : top + span, max(left, 0) : left + span]
    square = Image.new("RGB", (span, span), (235, 237, 240))
    square.paste(Image.fromarray(window), (max(-left, 0), max(-top, 0)))
    inside = [
        (value - start) * side / span for value, start in zip(box, (left, top) * 2, strict=True)
    ]
    return square.resize((side, side), Image.Resampling.BICUBIC), inside
