"""Stock PanopticFPN, UPSNet, the thesis and the recommended model on equal terms.

python benchmarks/comparison.py scenes
python benchmarks/comparison.py people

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
from splits import DATA, Split, people_folds, scenes_split
from tables import gains, levels
from tuned_scores import Merger, look_at, score, tune_greedy_merge, tune_threshold

from panoptic_comp.config.model import categories_of
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.files import read_json, replacing, write_json
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.inference.models import load_model
from panoptic_comp.runs.configs import load_config

UPSNET, STOCK = "cpu/scenes_upsnet.yaml", "cpu/scenes_panoptic_fpn.yaml"
OWN, GREEDY = "its own merge", "greedy merge"
# The level of Chen et al. The tuning images have no stuff to choose one by.
ERASE_BELOW = 0.5
PEOPLE = [
    *("INPUT.MIN_SIZE_TRAIN", (256, 288, 320), "INPUT.MAX_SIZE_TRAIN", 448),
    *("INPUT.MIN_SIZE_TEST", 320, "INPUT.MAX_SIZE_TEST", 448, "SOLVER.MAX_ITER", 900),
    *("PANOPTIC_COMP.DATA.PARTIAL_STUFF", False, "PANOPTIC_COMP.DATA.STUFF_IMAGE_REPEAT", 1.0),
]
# Switches that need no training.
WITHOUT = {
    "mask NMS": ["PANOPTIC_COMP.RESCORING.MASK_NMS", False],
    "semantic rescoring": ["PANOPTIC_COMP.RESCORING.SEMANTIC_WEIGHT", 0.0],
}
RESCORED = [
    *("PANOPTIC_COMP.RESCORING.MASK_NMS", True, "PANOPTIC_COMP.RESCORING.SEMANTIC_WEIGHT", 0.2),
]


def test(
    run: Path, split: Split, erase_below: float, variant: str = "", overrides: Sequence[Any] = ()
) -> dict[str, DatasetScores]:
    """By merger. The scores are kept in the run folder."""
    kept = run / f"scores{variant and '_'}{variant}.pickle".replace(" ", "_")
    if kept.exists():
        return pickle.loads(kept.read_bytes())
    cfg = load_config(run, overrides)
    model, categories = load_model(cfg), categories_of(cfg)
    cache_features(model.backbone.bottom_up, run.parent.parent / "features")
    tuning = list(look_at(cfg, model, split.tuning))
    tuned = replace(tune_greedy_merge(cfg, tuning), erase_below=erase_below)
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
        for merger, scores in test(runs / name, split, ERASE_BELOW).items():
            models[f"{name}, {merger}"] = scores
    if only:
        return print(levels(models))
    rescored = test(runs / "upsnet", split, ERASE_BELOW, "rescored", RESCORED)
    models["upsnet, rescored"] = rescored[GREEDY]
    report(models)
    ours = models[f"recommended, {GREEDY}"]
    pairs = {}
    for name, overrides in WITHOUT.items():
        lesser = test(runs / "recommended", split, ERASE_BELOW, f"without {name}", overrides)
        pairs[f"Over itself without {name}"] = lesser[GREEDY], ours
    print(gains(pairs))


def compare_on_people(out: Path, only: Sequence[str]) -> None:
    folds = people_folds(out / "splits")
    by_fold: dict[str, list[DatasetScores]] = {}
    for number, split in enumerate(folds):
        for name, config in (("upsnet", UPSNET), ("recommended", RECOMMENDED)):
            run = out / f"people/{name}_{number}"
            if run.name in only or not only:
                train_on_cache(same_terms(config, split, run, PEOPLE), out / "features", views=2)
                for merger, scores in test(run, split, erase_below=0).items():
                    by_fold.setdefault(f"{name}, {merger}", []).append(scores)
    pooled = {
        name: DatasetScores([i for fold in scores for i in fold.images], scores[0].categories)
        for name, scores in by_fold.items()
    }
    if only:
        return print(levels(pooled))
    print("Cross-validated")
    report(pooled)
    val = {image["file_name"] for image in read_json(DATA / "people/val.json")["images"]}
    names = sorted(record["name"] for record in folds[0].test.read().records)
    rows = [row for row, name in enumerate(names) if name in val]
    print("val")
    report(
        {
            name: DatasetScores([first.images[row] for row in rows], first.categories)
            for name, (first, _) in by_fold.items()
        }
    )


def report(models: dict[str, DatasetScores]) -> None:
    ours = models[f"recommended, {GREEDY}"]
    pairs = {f"Over {name}": (other, ours) for name, other in models.items() if other is not ours}
    print(levels(models), gains(pairs), "", sep="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=["scenes", "people"])
    parser.add_argument("--out", type=Path, default=Path("output/comparison"))
    parser.add_argument(
        "--only", nargs="+", default=[], metavar="RUN", help="upsnet, upsnet_0, ..."
    )
    args = parser.parse_args()
    compare = compare_on_scenes if args.dataset == "scenes" else compare_on_people
    compare(args.out.absolute(), args.only)


if __name__ == "__main__":
    main()
