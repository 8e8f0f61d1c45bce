"""Predicting photographs into COCO panoptic files and overlays."""

import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from tqdm import tqdm

from panoptic_comp.config.model import categories_of
from panoptic_comp.data.images import open_image, read_photo
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.files import replacing
from panoptic_comp.inference.models import Segmenter, load_model
from panoptic_comp.inference.output_folder import (
    check_out_of_the_way,
    claim,
    is_earlier_result,
    output_stems,
)
from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.structures import Panoptic

logger = logging.getLogger(__name__)

# HEIC is listed so that such files are reported, and not passed over.
_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}


class Predictor:
    """Like `DefaultPredictor`, without its outputs that take gigabytes for a large photograph."""

    def __init__(self, cfg: CfgNode) -> None:
        self.categories = categories_of(cfg)
        self.mapper = PanopticMapper(cfg, is_train=False)
        self.segmenter = Segmenter(load_model(cfg))

    def __call__(self, photo: np.ndarray) -> Panoptic:
        """`photo` is (H, W, 3) RGB."""
        height, width = photo.shape[:2]
        inputs = {"image": self.mapper.prepare(photo)[0], "height": height, "width": width}
        panoptic: Panoptic = self.segmenter([inputs])[0][1]
        return panoptic


def predict_files(cfg: CfgNode, inputs: Sequence[Path], out: Path) -> None:
    """Write `panoptic.json`, `panoptic/` and `overlays/`. An unreadable file stops no other."""
    photos = find_photos(inputs, out)
    problems = Problems(collect=True)
    sound = {}
    for name, path in photos.items():
        with problems.caught(), open_image(path):
            sound[name] = path  # by its header: one that is too large is refused at once
    if sound:
        _predict_all(Predictor(cfg), sound, out, problems)
    if problems.errors:
        raise UserError(
            "\n".join([f"{len(problems.errors)} file(s) were left out.", *problems.errors])
        )


def _predict_all(
    predictor: Predictor, photos: dict[str, Path], out: Path, problems: Problems
) -> None:
    claim(out)
    writer = PanopticWriter(out / "panoptic.json", predictor.categories)
    stems = output_stems(list(photos))

    def save(name: str, photo: np.ndarray, panoptic: Panoptic) -> None:
        writer.add(name, f"{stems[name]}.png", panoptic)
        overlay = draw_overlay(photo, panoptic, predictor.categories)
        with replacing(out / "overlays" / f"{stems[name]}.jpg") as scratch:
            overlay.save(scratch, "JPEG", quality=92)

    try:
        # While the model runs, the next photograph is read and the last one is saved.
        with ThreadPoolExecutor(2) as pool:
            saving = pool.submit(lambda: None)
            readings = (pool.submit(read_photo, path) for path in photos.values())
            names = tqdm(photos, "Predicting", unit="image")
            for name, reading in zip(names, _one_ahead(readings), strict=True):
                with problems.caught():
                    photo = reading.result()
                    panoptic = predictor(photo)
                    saving.result()
                    saving = pool.submit(save, name, photo, panoptic)
            saving.result()
    finally:
        if writer.annotations:  # also after Ctrl-C, so that the PNGs can be read
            writer.finish()
            logger.info("Wrote %d prediction(s) to %s", len(writer.annotations), out)


def _one_ahead(jobs: Iterator[Future[np.ndarray]]) -> Iterator[Future[np.ndarray]]:
    """Each job, once the next has been started."""
    current = next(jobs)
    for upcoming in jobs:
        yield current
        current = upcoming
    yield current


def find_photos(inputs: Sequence[Path], out: Path) -> dict[str, Path]:
    """The photographs, by their path within the folder given; by a longer one if names collide."""
    found: dict[Path, str] = {}
    for given in inputs:
        if not given.exists():
            raise UserError(f"{given} does not exist. Give photographs, or folders of them.")
        for path in sorted(given.rglob("*")) if given.is_dir() else [given]:
            name = path.relative_to(given if given.is_dir() else given.parent)
            if not given.is_dir() or _is_photo(given, name):
                found.setdefault(path.parent.resolve() / path.name, name.as_posix())
    if not found:
        raise UserError(f"No photographs ({', '.join(sorted(_SUFFIXES))}) in {inputs[0]}.")
    check_out_of_the_way(found, out)
    if len(set(found.values())) == len(found):
        return {name: path for path, name in found.items()}
    shared = os.path.commonpath(list(found))
    return {path.relative_to(shared).as_posix(): path for path in found}


def _is_photo(root: Path, name: Path) -> bool:
    """Hidden files, such as macOS's `._photo.jpg`, and earlier results are not."""
    if name.suffix.lower() not in _SUFFIXES or any(part.startswith(".") for part in name.parts):
        return False
    return (root / name).is_file() and not is_earlier_result(root, name)
