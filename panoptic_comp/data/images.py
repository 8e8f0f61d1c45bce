"""Reading photographs and label PNGs."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.structures import Size

MAX_MEGAPIXELS = 80
_ORIENTATION_TAG = 0x0112
# The EXIF orientations that swap width and height.
SIDEWAYS = (5, 6, 7, 8)
# The depths of the sensors whose values are saved in 16-bit files.
_SENSOR_BITS = (8, 10, 12, 14, 16)
# A 16-bit picture that would keep fewer grey levels than this is stretched.
_MIN_LEVELS = 48


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Only the header has been read, and the size is within the limit.

    A labelme file stands for the photograph that it holds.
    """
    too_large = f"{path} has more than {MAX_MEGAPIXELS} megapixels. Scale it down, or cut it up."
    try:
        with Image.open(_embedded_photo(path) or path) as image:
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


def _embedded_photo(path: str | Path) -> io.BytesIO | None:
    content = read_json(Path(path)) if str(path).lower().endswith(".json") else None
    data = content.get("imageData") if isinstance(content, dict) else None
    return io.BytesIO(base64.b64decode(data)) if isinstance(data, str) else None


def orientation_of(image: Image.Image) -> int:
    return int(image.getexif().get(_ORIENTATION_TAG, 1))


def header_orientation(image: Image.Image) -> int:
    """The orientation that is still to be applied to the image's size, without decoding it."""
    # Pillow would decode a whole PNG in search of EXIF data after its pixels.
    if image.format == "PNG" and "exif" not in image.info:
        return 1
    # It gives a TIFF file's size upright already.
    return 1 if image.format == "TIFF" else orientation_of(image)


def upright_size(path: str | Path) -> Size:
    with open_image(path) as image:
        is_sideways = header_orientation(image) in SIDEWAYS
        return (image.width, image.height) if is_sideways else (image.height, image.width)


def check_listed_size(size: Size, photo: str, labels: Path) -> None:
    """Labels are drawn at the size that they list, so that size is limited like a photograph's."""
    if min(size) > 0 and size[0] * size[1] <= MAX_MEGAPIXELS * 1e6:
        return
    cause = f"over {MAX_MEGAPIXELS} megapixels" if min(size) > 0 else "no size"
    with suppress(UserError):
        cause += ", and not the photograph's size, {1}x{0}".format(*upright_size(photo))
    raise UserError(
        f"{labels} lists {Path(photo).name} as {size[1]}x{size[0]}, which is {cause}. Correct the "
        "size, or scale the photograph and its labels down."
    )


def read_photo(path: str | Path, label_size: Size | None = None) -> np.ndarray:
    """(H, W, 3) RGB, turned upright unless only the stored orientation has `label_size`."""
    with open_image(path) as image:
        return photo_from_pil(image, label_size)


def photo_from_pil(image: Image.Image, label_size: Size | None = None) -> np.ndarray:
    """As `read_photo`, for an image that is open."""
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise UserError(
            f"Cannot read the image {getattr(image, 'filename', '') or 'given'}: its 32-bit values "
            "have no known range. Save it with 8 or 16 bits."
        )
    deep_colors = _read_16_bit_colors(image)
    orientation = orientation_of(image)
    if orientation in SIDEWAYS and label_size == image.size[::-1] != image.size:
        orientation = 1
    if deep_colors is not None:
        image = Image.fromarray(turned(deep_colors, orientation))
    elif orientation != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    if image.mode in ("RGBA", "RGBa", "LA", "La", "PA") or "transparency" in image.info:
        # Transparent pixels hold colours that nobody has seen.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _read_16_bit_colors(image: Image.Image) -> np.ndarray | None:
    """(H, W, 3 or 4) uint8. Pillow would keep the high bytes, which a 12-bit camera leaves dark."""
    file, tiles = getattr(image, "filename", ""), getattr(image, "tile", None)
    if not (file and tiles and image.mode.startswith("RGB") and ";16" in str(tiles[0][3])):
        return None
    import cv2

    values = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16 or values.ndim != 3:
        return None
    return np.dstack([to_8_bits(values[..., 2::-1]), (values[..., 3:] // 256).astype(np.uint8)])


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """16-bit values, scaled by the depth that they use, so that one camera's pictures agree."""
    # A few hot pixels say nothing about the depth.
    low, high = np.percentile(values, [0.01, 99.99]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    shift = next((bits for bits in _SENSOR_BITS if high < 1 << bits), 16) - 8
    if 0 < high - low < _MIN_LEVELS << shift:
        scaled = (values.astype(np.float32) - low) * (255 / (high - low))
        return scaled.round().clip(0, 255).astype(np.uint8)
    return (values >> shift).clip(0, 255).astype(np.uint8)


def turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels as they are seen upright, under an EXIF orientation."""
    if orientation in SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])


def turned_back(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Upright pixels as they are stored. Only the two quarter turns do not undo themselves."""
    return turned(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def read_id_map(path: str | Path) -> np.ndarray:
    """(H, W) int32 ids: R + 256 G + 256² B for colour and palette files, else the grey value."""
    with open_image(path) as image:
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image).astype(np.int32)
        # With a fourth byte, each pixel is a little-endian integer.
        colors = image if image.mode == "RGB" else image.convert("RGB")
        pixels = np.frombuffer(colors.tobytes("raw", "RGBX"), "<i4")
        return (pixels & 0xFFFFFF).reshape(image.height, image.width)


def colors_to_ids(colors: np.ndarray) -> np.ndarray:
    red, green, blue = (colors[..., channel].astype(np.int32) for channel in range(3))
    return red | green << 8 | blue << 16


def ids_to_colors(ids: np.ndarray) -> np.ndarray:
    return np.stack([(ids >> shift).astype(np.uint8) for shift in (0, 8, 16)], axis=-1)


def distinct_ids(ids: np.ndarray) -> list[int]:
    # Every id ends a run, and there are far fewer runs to sort than pixels.
    flat = ids.ravel()
    return sorted({int(flat[-1]), *np.unique(flat[np.flatnonzero(flat[1:] != flat[:-1])]).tolist()})
