"""report.html, the page on one model's results or on two models'."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from panoptic_comp.data.labels import read_labelled_photo, read_panoptic
from panoptic_comp.evaluation.bootstrap import RESAMPLES
from panoptic_comp.evaluation.occlusion import MISSES
from panoptic_comp.evaluation.quality import pooled_quality
from panoptic_comp.evaluation.result_files import ScoredFile
from panoptic_comp.report.error_overlay import FALSE_COLOR, MISSED_COLOR, draw_errors
from panoptic_comp.report.html import write_page
from panoptic_comp.report.labels import amodal_rows
from panoptic_comp.report.overlay import crop_around, draw_overlay, fit_photo
from panoptic_comp.report.table import CLASS_COLUMNS

_IMAGES, _CANDIDATES = 6, 24
_PANEL_SIDE, _CROP_SIDE = 440, 176


def write_report(
    folder: Path,
    names: Sequence[str],
    files: Sequence[ScoredFile],
    differences: Mapping[str, Any] | None = None,
) -> Path:
    """Of two files, the second is the subject, and the first what it is compared with."""
    subject = files[-1]
    # An image with nothing to score gets NaN.
    quality = np.array(
        [[pooled_quality(image.counts) for image in file.scores.images] for file in files], float
    )
    change = np.abs(quality[-1] - quality[0])
    worst = [index for index in np.argsort(quality[-1])[:_IMAGES] if quality[-1, index] < 100]
    changed = [index for index in np.argsort(-change)[:_IMAGES] if change[index] > 0]
    wanted = [(index, [-1]) for index in worst] + [(index, [0, 1]) for index in changed]
    rows = [
        _image_row(index, [(names[i], files[i], quality[i, index]) for i in models])
        for index, models in tqdm(wanted, "Drawing", unit="image")
    ]
    return write_page(
        folder / "report.html",
        "report.html",
        models=[{"name": n, **file.results} for n, file in zip(names, files, strict=True)],
        differences=differences,
        amodal_rows=amodal_rows(*(file.results for file in files)),
        worst=rows[: len(worst)],
        changed=rows[len(worst) :],
        candidates=_candidates(subject),
        class_columns=CLASS_COLUMNS,
        misses=MISSES,
        resamples=RESAMPLES,
        missed_color=MISSED_COLOR,
        false_color=FALSE_COLOR,
    )


def _image_row(index: int, models: Sequence[tuple[str, ScoredFile, float]]) -> dict[str, Any]:
    dataset = models[0][1].truth
    record, categories = dataset.records[index], dataset.categories
    photo, truth = read_labelled_photo(record), read_panoptic(record)
    predictions = []
    for name, file, quality in models:
        prediction = read_panoptic(file.predictions[index])
        predictions.append(
            {
                "model": name,
                "PQ": None if np.isnan(quality) else float(quality),
                "overlay": draw_overlay(photo, prediction, categories, _PANEL_SIDE),
                "errors": draw_errors(photo, truth, prediction, categories, _PANEL_SIDE),
            }
        )
    return {
        "name": record["name"],
        "photo": Image.fromarray(fit_photo(photo, _PANEL_SIDE)),
        "truth": draw_overlay(photo, truth, categories, _PANEL_SIDE),
        "predictions": predictions,
    }


def _candidates(file: ScoredFile) -> list[dict[str, Any]]:
    records = {record["name"]: record for record in file.truth.records}
    shown = []
    for entry in file.results["missing_labels"]["candidates"][:_CANDIDATES]:
        photo = read_labelled_photo(records[entry["image"]])
        crop, box = crop_around(photo, entry["box"], 1.6, _CROP_SIDE)
        ImageDraw.Draw(crop).rectangle(box, outline=(255, 214, 0), width=2)
        shown.append({**entry, "crop": crop})
    return shown
