"""Writing on a picture's segments, so that no caption covers another."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# Places for captions are chosen on a grid with about this long side.
_GRID = 128
_BACKGROUND_OPACITY = 165
# A long caption may cover this share of its segment, or its part of this share of the picture.
_SEGMENT_SHARE, _PICTURE_SHARE = 0.25, 0.1


@cache
def label_font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # It is slow to load, and many programs never draw.

    # Matplotlib ships it, and it has far more alphabets than Pillow's own font.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


class Captions:
    """Puts each caption as deep inside its segment as the earlier ones allow."""

    def __init__(self, picture: Image.Image, positions: np.ndarray) -> None:
        """
        Args:
            positions: (H, W) at the picture's size, each pixel's segment counted from 1.
        """
        self.picture = picture
        self._font_size = max(11, max(picture.size) // 64)
        self._step = step = max(1, max(picture.size) // _GRID)
        grid = positions[::step, ::step]
        self._fair_room = _PICTURE_SHARE * positions.size / max(1, grid.max())
        # A centroid can lie outside a split or hollow segment, so depth is what counts.
        inside = np.pad(~edges(grid), 1).view(np.uint8)
        depth = cv2.distanceTransform(inside, cv2.DIST_L2, 3)[1:-1, 1:-1]
        deepest_first = np.argsort(-depth, axis=None, kind="stable")
        self._owners = grid.ravel()[deepest_first]
        self._ys, self._xs = (step * index for index in np.divmod(deepest_first, grid.shape[1]))
        self._taken: list[tuple[int, int, int, int]] = []

    def add(self, position: int, texts: Sequence[str]) -> None:
        """Write the first of `texts`, if any, that finds room with its middle on the segment.

        Args:
            texts: from the longest to the shortest.
        """
        own = self._owners == position
        xs, ys = self._xs[own], self._ys[own]
        room = max(_SEGMENT_SHARE * len(xs) * self._step**2, self._fair_room)
        for text in texts:
            tag = _render(text, self._font_size)
            if text != texts[-1] and tag.width * tag.height > room:
                continue
            left = (xs - tag.width // 2).clip(0, max(0, self.picture.width - tag.width))
            top = (ys - tag.height // 2).clip(0, max(0, self.picture.height - tag.height))
            x0, y0, x1, y1 = np.array(self._taken).reshape(-1, 4, 1).transpose(1, 0, 2)
            covers = (
                (left <= x1) & (left + tag.width >= x0) & (top <= y1) & (top + tag.height >= y0)
            )
            if len(free := np.flatnonzero(~covers.any(0))):
                x, y = int(left[free[0]]), int(top[free[0]])
                self.picture.paste(tag, (x, y), tag)
                self._taken.append((x, y, x + tag.width, y + tag.height))
                return


def edges(positions: np.ndarray) -> np.ndarray:
    """(H, W) bool: the pixels whose upper or left neighbour is in another segment."""
    found = np.zeros(positions.shape, dtype=bool)
    found[1:] = positions[1:] != positions[:-1]
    found[:, 1:] |= positions[:, 1:] != positions[:, :-1]
    return found


@lru_cache(1024)
def _render(text: str, size: int) -> Image.Image:
    """White on translucent black. Rendering is slow, and the same captions recur."""
    font, lines = label_font(size), text.splitlines() or [""]
    width, line_height = round(max(map(font.getlength, lines))) + 4, round(size * 1.2)
    tag = Image.new("RGBA", (width, line_height * len(lines) + 2), (0, 0, 0, _BACKGROUND_OPACITY))
    for number, line in enumerate(lines):
        middle = width / 2, line_height * (number + 0.5) + 1
        ImageDraw.Draw(tag).text(middle, line, "white", font, anchor="mm")
    return tag
