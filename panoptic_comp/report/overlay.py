"""A panoptic map drawn over its photograph, with names and colours that never change."""

from functools import cache

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from panoptic_comp.structures import Categories, Panoptic

# The long side. Small pictures are enlarged so that the names can be read.
_MIN_SIDE, _MAX_SIDE = 512, 2048
_OPACITY = 0.55
# Things of one class take turns at being this much lighter or darker.
_SHADES = (0, -45, 45, -22, 22)
# Smaller stuff goes unnamed, as a share of the picture.
_MIN_NAMED_STUFF = 0.004


def fit_photo(photo: np.ndarray, long_side: int | None = None) -> np.ndarray:
    """The (H, W, 3) photograph at the size of its overlay."""
    height, width = photo.shape[:2]
    scale = (long_side or np.clip(max(height, width), _MIN_SIDE, _MAX_SIDE)) / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def draw_overlay(
    photo: np.ndarray, panoptic: Panoptic, categories: Categories, long_side: int | None = None
) -> Image.Image:
    """Segments are tinted and outlined. Void is darkened."""
    photo = fit_photo(photo, long_side)
    ids = cv2.resize(panoptic.ids, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    positions = panoptic.positions(ids)
    tint = _palette(panoptic, categories)[positions]
    pixels = cv2.addWeighted(tint, _OPACITY, photo, 1 - _OPACITY, 0)
    pixels[1:][ids[1:] != ids[:-1]] = 255
    pixels[:, 1:][ids[:, 1:] != ids[:, :-1]] = 255

    picture = Image.fromarray(pixels)
    font = label_font(max(11, max(ids.shape) // 60))
    for position, segment in enumerate(panoptic.segments, 1):
        mask = positions == position
        least = 0 if categories.is_thing(segment.category) else _MIN_NAMED_STUFF
        if mask.mean() > least:
            name = categories.names[segment.category] + " (crowd)" * segment.is_crowd
            score = "" if segment.score is None else f" {segment.score:.0%}"
            _write(picture, name + score, _deepest_point(mask), font)
    return picture


def _palette(panoptic: Panoptic, categories: Categories) -> np.ndarray:
    colors = [np.zeros(3)]
    earlier = [0] * len(categories)
    for segment in panoptic.segments:
        shade = _SHADES[earlier[segment.category] % len(_SHADES)]
        colors.append(np.array(categories.colors[segment.category]) + shade)
        earlier[segment.category] += 1
    return np.array(colors).clip(0, 255).astype(np.uint8)


def _deepest_point(mask: np.ndarray) -> tuple[int, int]:
    """(x, y). The centroid of a split or hollow segment can lie on another one."""
    depth = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, 3)
    y, x = divmod(int(depth.argmax()), depth.shape[1])
    return x - 1, y - 1


def _write(
    picture: Image.Image, text: str, centre: tuple[int, int], font: ImageFont.FreeTypeFont
) -> None:
    draw = ImageDraw.Draw(picture, "RGBA")
    half_width, half_height = font.getlength(text) / 2 + 2, font.size * 0.65
    x = max(half_width, min(centre[0], picture.width - half_width))
    y = max(half_height, min(centre[1], picture.height - half_height))
    draw.rectangle((x - half_width, y - half_height, x + half_width, y + half_height), "#000000a0")
    draw.text((x, y), text, "white", font, anchor="mm")


@cache
def label_font(size: int) -> ImageFont.FreeTypeFont:
    # Matplotlib ships it, and it has far more alphabets than Pillow's own font.
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
