"""Reading photographs and label PNGs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from panoptic_comp.errors import UserError
from panoptic_comp.structures import Size

MAX_MEGAPIXELS = 80


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Only the header has been read, and the size is within the limit."""
    too_large = f"{path} has more than {MAX_MEGAPIXELS} megapixels. Scale it down, or cut it up."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read the image {path}: {cause}. Check the path, or save it as JPEG or PNG."
        ) from error


def read_photo(path: str | Path, label_size: Size | None = None) -> np.ndarray:
    """(H, W, 3) RGB, turned upright unless only the stored orientation has `label_size`."""
    with open_image(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if label_size == stored.size[::-1] != image.size[::-1]:
            image = stored
        if image.mode == "F" or (image.mode == "I" and stored.format == "TIFF"):
            raise ValueError("its 32-bit values have no known range")
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey to 255 instead of scaling it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:
            # Transparent pixels hold colours that nobody has seen.
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return np.asarray(image.convert("RGB"))


def read_id_map(path: str | Path) -> np.ndarray:
    """(H, W) int32 ids: R + 256 G + 256² B for colour and palette files, else the grey value."""
    with open_image(path) as image:
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image).astype(np.int32)
        # With a fourth byte, each pixel is a little-endian integer.
        pixels = np.frombuffer(image.convert("RGB").tobytes("raw", "RGBX"), "<i4")
        return (pixels & 0xFFFFFF).reshape(image.height, image.width)


def colors_to_ids(colors: np.ndarray) -> np.ndarray:
    red, green, blue = (colors[..., channel].astype(np.int32) for channel in range(3))
    return red | green << 8 | blue << 16


def ids_to_colors(ids: np.ndarray) -> np.ndarray:
    return np.stack([(ids >> shift).astype(np.uint8) for shift in (0, 8, 16)], axis=-1)


def distinct_ids(ids: np.ndarray) -> list[int]:
    # Every id starts a run, and there are far fewer runs to sort than pixels.
    flat = ids.ravel()
    return np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist()
