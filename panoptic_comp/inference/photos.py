"""The forms in which a program may hand over an image, each turned into RGB bytes."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from panoptic_comp.data.images import MAX_MEGAPIXELS, photo_from_pil, read_photo, to_8_bits
from panoptic_comp.errors import UserError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


def as_photo(image: ImageLike) -> np.ndarray:
    """(H, W, 3) RGB bytes, as the same picture gives when read from a file."""
    if isinstance(image, str | os.PathLike):
        return read_photo(Path(image).expanduser())
    if isinstance(image, Image.Image):
        _check_size(image.height, image.width)
        try:
            return as_photo(np.asarray(image)) if image.mode == "F" else photo_from_pil(image)
        except (OSError, ValueError) as error:
            name = getattr(image, "filename", "") or "given"
            raise UserError(f"Cannot read the image {name}: {error}") from error
    if not isinstance(image, np.ndarray):
        raise UserError(
            f"Cannot use {type(image).__name__} as an image. "
            "Give a path, a PIL image, an (H, W, 3) NumPy array, or a list of them."
        )
    if image.ndim == 3 and image.shape[2] == 1:
        image = image[..., 0]
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (3,), (4,)):
        fix = {3: "Put the channels last.", 4: "Give a batch as a list."}.get(image.ndim, "")
        raise UserError(
            f"An array of shape {image.shape} is not an image, which is (H, W) grey, "
            f"(H, W, 3) RGB or (H, W, 4) RGBA. {fix}".strip()
        )
    _check_size(*image.shape[:2])
    pixels = _as_bytes(image)
    if pixels.shape[2:] != (3,):
        return photo_from_pil(Image.fromarray(pixels))
    # A camera loop fills one buffer again and again, and a Scene keeps its image.
    # An array over `bytes` cannot change, so it is never copied again.
    if isinstance(pixels.base, bytes):
        return pixels
    return np.ndarray(pixels.shape, np.uint8, np.ascontiguousarray(pixels).tobytes())


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_MEGAPIXELS * 1e6:
        raise UserError(
            f"The image is {width}x{height}. It must have from one pixel to {MAX_MEGAPIXELS} "
            "megapixels: scale a large one down, or cut it up."
        )


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return to_8_bits(pixels)
    if pixels.dtype.kind not in "iuf":
        raise UserError(f"An array of {pixels.dtype} is not an image. Convert it to uint8.")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f" and low >= 0 and high <= 1:
        return np.rint(pixels.astype(np.float32) * 255).astype(np.uint8)
    # Fractions that are mostly under 1, with a few above, could be on either scale.
    if low >= 0 and high <= 255 and (pixels.mean(dtype=float) > 1 or not (pixels % 1).any()):
        return np.rint(pixels).astype(np.uint8)
    raise UserError(
        f"The image's {pixels.dtype} values run from {low:g} to {high:g}, so black and white are "
        "not known. Give uint8, uint16, or floats from 0 to 1, without normalising them."
    )
