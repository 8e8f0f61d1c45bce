"""A run's predictions on its test set, kept so that runs can be compared and drawn later."""

from pathlib import Path
from typing import Any

from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.formats import LabelPath
from panoptic_comp.data.labels import Source
from panoptic_comp.data.photos import read_lines
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json

PREDICTIONS = Path("evaluation/panoptic.json")
_PATHS = ("labels", "images", "masks", "subset")


def describe_truth(source: Source) -> dict[str, Any]:
    """The `info` of a predictions file."""
    paths = {key: getattr(source, key) for key in _PATHS}
    kinds = {"things": list(source.kinds.things), "stuff": list(source.kinds.stuff)}
    settings = {**kinds, "split": source.split, "iscrowd": source.iscrowd}
    return {"truth": {**{key: path and str(path) for key, path in paths.items()}, **settings}}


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
            sources.append(_saved_source(saved, model))
    if not (sources and all(source.labels.exists() for source in sources)):
        raise UserError(f"The ground truth of {models[0]} cannot be found. Name it with --gt.")
    first, last = sources[0].labels, sources[-1].labels
    if not _are_alike(sources[0], sources[-1]):
        raise UserError(
            f"The runs were evaluated on different labels or parts of them, {first} and {last}."
            " If the images are "
            "the same, choose one with --gt."
        )
    return sources[0]


def _saved_source(saved: dict[str, Any], model: Path) -> Source:
    images, masks, subset = (Path(saved[key]) if saved.get(key) else None for key in _PATHS[1:])
    if subset and not subset.exists() and model.is_dir():
        subset = next(model.rglob(subset.name), subset)  # The run has moved, and its lists with it.
    return Source(
        Path(saved["labels"]),
        images,
        masks,
        kinds=ThingStuffNames(saved["things"], saved["stuff"]),
        split=saved.get("split", ""),
        subset=subset,
        iscrowd=saved.get("iscrowd", ""),
    )


def _are_alike(first: Source, second: Source) -> bool:
    subsets = [source.subset and read_lines(source.subset) for source in (first, second)]
    if subsets[0] != subsets[1] or first.split != second.split:
        return False
    one, other = LabelPath(first.labels), LabelPath(second.labels)
    return one.path == other.path or (one.is_json and one.content == other.content)
