"""Stock PanopticFPN, UPSNet, the thesis and the recommended model on equal terms.

python benchmarks/comparison.py

It goes on from where it stopped. With --only, several processes can share the work.
"""

import argparse
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from feature_cache import cache_features
from runs import RECOMMENDED, same_terms, train_on_cache
from splits import Split, scenes_split
from tables import gains, levels
from tuned_scores import Merger, look_at, score, tune_greedy_merge, tune_threshold

from panoptic_comp.config.model import categories_of
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.files import replacing, write_json
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.inference.models import load_model
from panoptic_comp.runs.configs import load_config

UPSNET, STOCK = "cpu/scenes_upsnet.yaml", "cpu/scenes_panoptic_fpn.yaml"
OWN, GREEDY = "its own merge", "greedy merge"
# The level of Chen et al. The tuning images have no stuff to choose one by.
ERASE_BELOW = 0.5
# Switches that need no training.
WITHOUT = {
    "mask NMS": ["PANOPTIC_COMP.RESCORING.MASK_NMS", False],
}
RESCORED = [
    *("PANOPTIC_COMP.RESCORING.MASK_NMS", True, "PANOPTIC_COMP.RESCORING.SEMANTIC_WEIGHT", 0.2),
]


def test(
    run: Path, split: Split, variant: str = "", overrides: Sequence[Any] = ()
) -> dict[str, DatasetScores]:
    """By merger. The scores are kept in the run folder."""
    kept = run / f"scores{variant and '_'}{variant}.pickle".replace(" ", "_")
    if kept.exists():
        return pickle.loads(kept.read_bytes())
    cfg = load_config(run, overrides)
    model, categories = load_model(cfg), categories_of(cfg)
    cache_features(model.backbone.bottom_up, run.parent.parent / "features")
    tuning = list(look_at(cfg, model, split.tuning))
    tuned = replace(tune_greedy_merge(cfg, tuning), erase_below=ERASE_BELOW)
    write_json(kept.with_name(kept.stem.replace("scores", "tuned") + ".json"), tuned.to_json(), 1)
    mergers: dict[str, Merger] = {GREEDY: tuned.merger()}
    if isinstance(head := model.merger, PanopticHead) and not variant:
        best = tune_threshold(cfg, tuning, lambda value: replace(head, score_thresh=value))
        mergers[OWN] = replace(head, score_thresh=best)
    elif model.merged_things:
        stock = replace(tuned, order="score", class_thresholds={}, erase_below=0.0)
        mergers[OWN] = stock.merger()
    images = [
        [score(seen, merger, categories) for merger in mergers.values()]
        for seen in look_at(cfg, model, split.test)
    ]
    columns = zip(mergers, zip(*images, strict=True), strict=True)
    scores = {name: DatasetScores(column, categories) for name, column in columns}
    with replacing(kept) as scratch:
        scratch.write_bytes(pickle.dumps(scores))
    return scores


def compare_on_scenes(out: Path, only: Sequence[str]) -> None:
    split, runs = scenes_split(out / "splits"), out / "scenes"
    baseline = runs / "upsnet/model_final.pth"
    recipes: dict[str, tuple[str, list[Any]]] = {
        # The same layers and losses as PanopticFPN, with pooling that is faster on a CPU.
        "stock": (STOCK, ["MODEL.META_ARCHITECTURE", "FusedPanopticFPN"]),
        "upsnet": (UPSNET, []),
        "thesis": ("cpu/scenes_thesis.yaml", ["MODEL.WEIGHTS", baseline]),
        "recommended": (RECOMMENDED, []),
    }
    models = {}
    for name in only or recipes:
        config, overrides = recipes[name]
        train_on_cache(same_terms(config, split, runs / name, overrides), out / "features", views=4)
        for merger, scores in test(runs / name, split).items():
            models[f"{name}, {merger}"] = scores
    if only:
        return print(levels(models))
    rescored = test(runs / "upsnet", split, "rescored", RESCORED)
    models["upsnet, rescored"] = rescored[GREEDY]
    report(models)
    ours = models[f"recommended, {GREEDY}"]
    pairs = {}
    for name, overrides in WITHOUT.items():
        lesser = test(runs / "recommended", split, f"without {name}", overrides)
        pairs[f"Over itself without {name}"] = lesser[GREEDY], ours
    print(gains(pairs))


def report(models: dict[str, DatasetScores]) -> None:
    ours = models[f"recommended, {GREEDY}"]
    pairs = {f"Over {name}": (other, ours) for name, other in models.items() if other is not ours}
    print(levels(models), gains(pairs), "", sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/comparison"))
    parser.add_argument("--only", nargs="+", default=[], metavar="RUN", help="stock, upsnet, ...")
    args = parser.parse_args()
    compare_on_scenes(args.out.absolute(), args.only)


if __name__ == "__main__":
    main()
