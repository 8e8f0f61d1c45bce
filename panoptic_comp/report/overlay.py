"""A panoptic map drawn over its photograph, with names and colours that never change."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.occlusion import FOUND, MISSES, describe_things
from panoptic_comp.report.labels import label
from panoptic_comp.structures import Categories, Panoptic

# The long side. Small pictures are enlarged so that the names can be read.
_MIN_SIDE, _MAX_SIDE = 512, 2048
_OPACITY = 0.55
# Told apart with any colour vision.
MISSED_COLOR, FALSE_COLOR = (230, 97, 0), (0, 90, 200)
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
    positions = _positions(panoptic, photo)
    tint = _palette(panoptic, categories)[positions]
    pixels = cv2.addWeighted(tint, _OPACITY, photo, 1 - _OPACITY, 0)
    pixels[_edges(positions)] = 255
    picture = Image.fromarray(pixels)
    for position, segment in enumerate(panoptic.segments, 1):
        name = categories.names[segment.category] + " (crowd)" * segment.is_crowd
        score = "" if segment.score is None else f" {segment.score:.0%}"
        _name_segment(
            picture, name + score, positions == position, categories.is_thing(segment.category)
        )
    return picture


def draw_errors(
    photo: np.ndarray, truth: Panoptic, prediction: Panoptic, categories: Categories, long_side: int
) -> Image.Image:
    """On the greyed photograph: missed segments filled, and false ones hatched."""
    photo = fit_photo(photo, long_side)
    pixels = (photo.mean(2, keepdims=True) * 0.5 + 115).repeat(3, 2)
    matching = match(truth, prediction)
    true, predicted = _positions(truth, photo), _positions(prediction, photo)
    missed = np.isin(true - 1, matching.missed)
    pixels[missed] = _OPACITY * np.array(MISSED_COLOR) + (1 - _OPACITY) * pixels[missed]
    pixels[missed & _edges(true)] = 255
    stripes = np.indices(predicted.shape).sum(0) % 8 < 2
    pixels[np.isin(predicted - 1, matching.false_positives) & (stripes | _edges(predicted))] = (
        FALSE_COLOR
    )
    picture = Image.fromarray(pixels.astype(np.uint8))
    things = describe_things(truth, prediction, matching, categories.num_things)
    for thing in things[things["miss"] != FOUND]:
        _name_segment(picture, label(MISSES[thing["miss"]]), true == thing["segment"] + 1, True)
    return picture


def _positions(panoptic: Panoptic, photo: np.ndarray) -> np.ndarray:
    ids = cv2.resize(panoptic.ids, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return panoptic.positions(ids)


def _edges(positions: np.ndarray) -> np.ndarray:
    edges = np.zeros(positions.shape, dtype=bool)
    edges[1:] = positions[1:] != positions[:-1]
    edges[:, 1:] |= positions[:, 1:] != positions[:, :-1]
    return edges


def _name_segment(picture: Image.Image, text: str, mask: np.ndarray, is_thing: bool) -> None:
    if mask.mean() > (0 if is_thing else _MIN_NAMED_STUFF):
        _write(picture, text, _deepest_point(mask), label_font(max(11, max(mask.shape) // 60)))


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
