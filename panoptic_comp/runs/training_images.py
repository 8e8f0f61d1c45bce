"""Recognising a run's training images, also under other names and without its dataset."""

import logging
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json, write_json
from panoptic_comp.runs.configs import read_config
from panoptic_comp.runs.datasets import register_split, training_records
from panoptic_comp.runs.folder import TRAINING_IMAGES

logger = logging.getLogger(__name__)

# In these formats, a few bytes tell two pictures apart. Others are read whole.
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp")
_SAMPLE_BYTES = 4096


def note_training_images(run: Path, photos: Iterable[str]) -> None:
    """Add them to the run's list. A resumed run may have seen others before."""
    path = run / TRAINING_IMAGES
    has_trained = path.exists() and any(run.rglob("model_*.pth"))
    write_json(path, sorted({*(read_json(path) if has_trained else []), *fingerprints(photos)}))


def training_fingerprints(run: Path) -> set[str]:
    """From the run's list or, for a run that has none, from its dataset if that is still there."""
    if (path := run / TRAINING_IMAGES).exists():
        return set(read_json(path))
    try:
        cfg = read_config(run)
        register_split(cfg, "TRAIN")
        return set(fingerprints(record["file_name"] for record in training_records(cfg)))
    except (UserError, FileNotFoundError):
        logger.warning("Cannot tell which images %s trained on. Give only other ones.", run)
        return set()


def fingerprints(photos: Iterable[str]) -> list[str]:
    """Each file's size and checksum."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(_fingerprint, map(Path, photos)))


def _fingerprint(path: Path) -> str:
    size = path.stat().st_size
    with path.open("rb") as file:
        if path.suffix.lower() not in _COMPRESSED or size < 4 * _SAMPLE_BYTES:
            return f"{size}:{zlib.crc32(file.read()):08x}"
        file.seek(size // 2)
        return f"{size}:{zlib.crc32(file.read(_SAMPLE_BYTES)):08x}"
