"""A run's predictions on its test set, kept so that runs can be compared and drawn later."""

from pathlib import Path
from typing import Any

from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json

PREDICTIONS = Path("evaluation/panoptic.json")


def describe_truth(source: Source) -> dict[str, Any]:
    """The `info` of a predictions file."""
    paths = {key: getattr(source, key) for key in ("labels", "images", "masks")}
    kinds = {"things": list(source.kinds.things), "stuff": list(source.kinds.stuff)}
    return {"truth": {**{key: path and str(path) for key, path in paths.items()}, **kinds}}


def predictions_of(model: Path) -> Path:
    """`model` is a run folder, a folder that `predict` wrote, or a result file."""
    if not model.is_dir():
        return model
    for path in (model / PREDICTIONS, model / "panoptic.json"):
        if path.is_file():
            return path
    raise UserError(
        f"{model} has no {PREDICTIONS}. Make it with: "
        f"panoptic-comp train --config-file {model} --eval-only"
    )


def truth_of(*models: Path) -> Source:
    """The test set that the runs were evaluated on."""
    sources = []
    for model in models:
        content = read_json(predictions_of(model))
        info = content.get("info") if isinstance(content, dict) else None
        if isinstance(info, dict) and (saved := info.get("truth")):
            paths = (saved[key] and Path(saved[key]) for key in ("labels", "images", "masks"))
            labels, images, masks = paths
            sources.append(
                Source(
                    labels, images, masks, kinds=ThingStuffNames(saved["things"], saved["stuff"])
                )
            )
    if not (sources and all(source.labels.exists() for source in sources)):
        raise UserError(f"The ground truth of {models[0]} cannot be found. Name it with --gt.")
    first, last = sources[0].labels, sources[-1].labels
    if first != last and (first.is_dir() or last.is_dir() or read_json(first) != read_json(last)):
        raise UserError(
            f"The runs were evaluated on different labels, {first} and {last}. If the images are "
            "the same, choose one with --gt."
        )
    return sources[0]
