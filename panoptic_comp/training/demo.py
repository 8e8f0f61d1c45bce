"""The demo: generate scenes, train the thesis's model, score it on unseen scenes, draw them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from panoptic_comp.data.images import read_photo
from panoptic_comp.data.labels import read_panoptic
from panoptic_comp.errors import UserError
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.report.overlay import draw_overlay, fit_photo
from panoptic_comp.report.page import write_report
from panoptic_comp.runs.compare import compare_models
from panoptic_comp.runs.configs import load_config
from panoptic_comp.runs.datasets import read_split
from panoptic_comp.runs.folder import BASELINE, CONFIG, POINTER, TRAINING_IMAGES
from panoptic_comp.training.stages import train

_PICTURES = 8
# Only a folder with this file is the demo's to replace.
_MARKER = ".demo"
_RUN_FILES = (
    *(BASELINE, CONFIG, POINTER, TRAINING_IMAGES, "model_*.pth", "data", "evaluation", "pictures"),
    *("report.html", "log.txt", "metrics.json", "results.json", "events.out.tfevents.*"),
)


def demonstrate(out: Path, overrides: Sequence[str] = ()) -> str:
    """Returns the closing lines for the user."""
    _clear(out)
    cfg = train("cpu/demo.yaml", [*overrides, "OUTPUT_DIR", out]).cfg
    scenes = read_split(cfg, cfg.DATASETS.TEST[0])
    predictor = Predictor(load_config(out))
    (out / "pictures").mkdir()
    for record in scenes.records[:_PICTURES]:
        photo = read_photo(record["file_name"])
        overlays = [
            np.asarray(draw_overlay(photo, panoptic, scenes.categories))
            for panoptic in (read_panoptic(record), predictor(photo).panoptic)
        ]
        sheet = Image.fromarray(np.hstack([fit_photo(photo), *overlays]))
        sheet.save(out / "pictures" / f"{Path(record['name']).stem}.png")
    comparison = compare_models(out / BASELINE, out)
    report = write_report(out, ["UPSNet baseline", "Thesis"], *comparison)
    results = comparison.files[1].results
    return (
        f"PQ {results['PQ']:.1f} on {results['images']} unseen scenes "
        f"(things {results['PQ_th']:.1f}, stuff {results['PQ_st']:.1f}).\n"
        f"Pictures (scene, truth, prediction): {out / 'pictures'}\n"
        f"Report, against its baseline: {report}"
    )


def _clear(out: Path) -> None:
    """Remove an earlier demo's run, and nothing else."""
    earlier = [path for pattern in _RUN_FILES for path in out.glob(pattern)]
    if earlier and not (out / _MARKER).exists():
        raise UserError(f"{earlier[0]} was not written by the demo. Choose another --out.")
    for path in earlier:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
