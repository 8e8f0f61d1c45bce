"""Copies and near copies of photographs, which must not lie on both sides of a split.

Each photograph is sampled on rings around its centre. A rotation then only shifts the samples along
the rings and a flip reverses them, so one correlation over the angles compares two photographs in
every pose. What does not change with the pose picks the few pairs that are worth comparing.

Shapes: N views, R rings, F angular frequencies.
"""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from panoptic_comp.data.cores import usable_cores
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.images import open_image, photo_from_pil

_SIDE = 96
_RINGS, _ANGLES, _FREQUENCIES = 16, 128, 32
# Two views show one photograph if their samples correlate this well in some pose.
_MIN_CORRELATION = 0.8
# A view is compared with at most this many others, whose strengths are at least this alike.
_NEIGHBOURS, _MIN_LIKENESS = 8, 0.7
# Roboflow names the augmented copies of "a.jpg" like "a_jpg.rf.0123abcd.jpg".
_ROBOFLOW_NAME = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+")


def group_copies(records: Sequence[Record]) -> np.ndarray:
    """A group number for each record, which copies and near copies share.

    A copy may be resized, recompressed, brightened, flipped or rotated.
    """
    # Imported here, since SciPy would add to the start-up of commands that do not need it.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pairs = np.array([*_pairs_by_name(records), *_pairs_by_look(records)], int).reshape(-1, 2)
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(records), len(records)))
    return connected_components(links.tocsr(), directed=False)[1]


def _pairs_by_name(records: Sequence[Record]) -> Iterator[tuple[int, int]]:
    firsts: dict[str, int] = {}
    for index, record in enumerate(records):
        original = _ROBOFLOW_NAME.fullmatch(PurePosixPath(record["name"]).stem)
        yield firsts.setdefault(original[1] if original else record["file_name"], index), index


def _pairs_by_look(records: Sequence[Record]) -> Iterator[tuple[int, int]]:
    if len(records) < 2:
        return
    with ThreadPoolExecutor(usable_cores()) as pool:
        views = pool.map(_views, [record["file_name"] for record in records])
        found = list(tqdm(views, "Looking for copies", len(records), unit="image", delay=1))
    owners = np.arange(len(found)).repeat(list(map(len, found)))
    spectra = np.concatenate(found)
    del found
    for rows, columns in _candidates(spectra, owners):
        is_copy = _correlations(spectra[rows], spectra[columns]) >= _MIN_CORRELATION
        yield from zip(owners[rows[is_copy]], owners[columns[is_copy]], strict=True)


def _views(path: str) -> np.ndarray:
    """(1 or 2, R, F): of the whole picture squeezed into a square, and of its middle square.

    The first survives stretching, and the second survives cropping to a square and any rotation.
    """
    with open_image(path) as image:
        image.draft("L", (_SIDE, _SIDE))  # A JPEG file is decoded at a fraction of its size.
        grey = image if image.mode == "L" else Image.fromarray(photo_from_pil(image)).convert("L")
        pixels = np.asarray(grey)
    side = min(pixels.shape)
    top, left = ((length - side) // 2 for length in pixels.shape)
    middle = [pixels[top : top + side, left : left + side]] if top or left else []
    return np.stack([_spectrum(view) for view in (pixels, *middle)])


def _spectrum(view: np.ndarray) -> np.ndarray:
    """(R, F) complex, of unit length."""
    square = cv2.resize(view, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    # Without its broad shading, a picture is unlike others that only share its light or horizon.
    square = cv2.GaussianBlur(square, (0, 0), 1.2) - cv2.GaussianBlur(square, (0, 0), 6)
    radii = np.sqrt((np.arange(_RINGS) + 0.5) / _RINGS) * 0.47 * _SIDE  # rings of equal area
    points = (radii[:, None] * np.exp(2j * np.pi * np.arange(_ANGLES) / _ANGLES)).astype("c8")
    centre = (_SIDE - 1) / 2
    rings = cv2.remap(square, points.real + centre, points.imag + centre, cv2.INTER_LINEAR)
    # The rings' means are left out, or all round things in the middle of a picture would be alike.
    spectrum = np.fft.rfft(rings)[:, 1 : _FREQUENCIES + 1]
    length = np.linalg.norm(spectrum)
    return (spectrum / length if length > 1 else 0 * spectrum).astype(np.complex64)


def _candidates(spectra: np.ndarray, owners: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of views whose rings have like power at each frequency, as they do in any pose."""
    blocks = np.array_split(spectra, -(-len(spectra) // 4096))
    keys = np.concatenate([_pose_free(block) for block in blocks])
    step = max(1, 4_000_000 // len(keys))
    for start in range(0, len(keys), step):
        likeness = keys[start : start + step] @ keys[: start + step].T
        rows, columns = np.nonzero(likeness >= _MIN_LIKENESS)
        is_earlier = owners[columns] < owners[rows + start]
        rows, columns = rows[is_earlier], columns[is_earlier]
        order = np.lexsort((-likeness[rows, columns], rows))
        rows, columns = rows[order], columns[order]
        is_near = np.arange(len(rows)) - np.searchsorted(rows, rows) < _NEIGHBOURS
        yield rows[is_near] + start, columns[is_near]


def _pose_free(spectra: np.ndarray) -> np.ndarray:
    """(N, 128), of unit length: how the low frequencies' strengths depart from their means."""
    strengths = np.abs(spectra[:, ::2, :16])
    strengths -= strengths.mean(1, keepdims=True)
    strengths -= strengths.mean(2, keepdims=True)
    keys = strengths.reshape(len(spectra), -1)
    return keys / np.linalg.norm(keys, axis=1, keepdims=True).clip(min=1e-9)


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N,): of each pair, in the best of all rotations, flipped or not."""
    products = np.stack([(first * other).sum(1) for other in (second.conj(), second)])
    angles = 2 * _ANGLES
    by_angle = np.fft.irfft(np.pad(products, [(0, 0), (0, 0), (1, 0)]), angles) * angles / 2
    return by_angle.max((0, 2))
