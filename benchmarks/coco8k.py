"""The starter model and a peer on coco8k's validation images. datasets/README.md describes them.

python benchmarks/coco8k.py COCO8K [--out output/coco8k]

Only 100 of the 400 images have COCO's own stuff labels, so stuff and overall PQ are of those. The
peer's calibration is fitted on the other 300, which favours it.
Predictions that are already in --out are used again.
"""

import argparse
from pathlib import Path

import numpy as np
from tables import occlusion_gains

from panoptic_comp.commands import main as command
from panoptic_comp.data.labels import Source, write_subset
from panoptic_comp.evaluation.quality import group_scores
from panoptic_comp.evaluation.result_files import ScoredFile, score_file
from panoptic_comp.files import read_json
from panoptic_comp.inference.calibrate import calibrate_results, labelled_images
from panoptic_comp.inference.result_files import ResultFiles
from panoptic_comp.runs.datasets import source_overrides
from panoptic_comp.runs.saved_predictions import PREDICTIONS
from panoptic_comp.training.stages import evaluate_only

_HEADER = (
    "| Model | Thing PQ, 400 | Recall | Crowded recall | False things "
    "| PQ, official 100 | Things | Stuff | Recall |"
)


def starter(truth: Source, out: Path) -> ScoredFile:
    if not (out / PREDICTIONS).exists():
        evaluate_only("starter", [*source_overrides("TEST", truth), "OUTPUT_DIR", out])
    return score_file(truth, out / PREDICTIONS)


def peer(results: Path, truth: Source, out: Path, *options: object) -> ScoredFile:
    if not (out / "panoptic.json").exists():
        arguments = "fuse", results, "--dataset", truth.labels, "--out", out, *options
        command(list(map(str, arguments)))
    return score_file(truth, out / "panoptic.json")


def row(name: str, file: ScoredFile, official: set[str]) -> str:
    scores, results = file.scores, file.results
    weights = scores.once_each() * np.array([r["name"] in official for r in file.truth.records])
    of_official = group_scores(scores.counts(weights), scores.categories)
    if not of_official["TP_st"]:  # The model gives no stuff.
        of_official |= {"PQ": None, "PQ_st": None}
    crowded = results["occlusion"]["crowded"]["recall"]
    figures = [results["PQ_th"], results["recall_th"], crowded, results["FP_th"]]
    figures += [of_official[key] for key in ("PQ", "PQ_th", "PQ_st", "recall_th")]
    cells = ("" if x is None else f"{x:.1f}" if isinstance(x, float) else str(x) for x in figures)
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("output/coco8k"))
    args = parser.parse_args()
    folder, out = args.folder.absolute(), args.out.absolute()
    labels, photos, results = folder / "val.json", folder / "images", folder / "detr_sam_val.json"
    images = read_json(labels)["images"]
    official = {image["file_name"] for image in images if image["labels"] == "official"}
    others = {image["file_name"] for image in images} - official
    write_subset(out / "others.txt", [{"name": name} for name in others])
    truth, other_truth = Source(labels, photos), Source(labels, photos, subset=out / "others.txt")

    calibration = out / "peer.json"
    if not calibration.exists():
        seen = labelled_images(other_truth, len(others))
        print(calibrate_results(ResultFiles(seen, results, may_have_more=True), seen, calibration))
    ours = starter(truth, out / "starter")
    rows = [row("The starter", ours, official)]
    for order in ("score", "size+"):
        fused = peer(results, truth, out / f"peer_{order}", "--order", order)
        rows.append(row(f"DETR with SAM, order `{order}`", fused, official))
    fused = peer(results, truth, out / "peer_calibrated", "--calibration", calibration)
    rows.append(row("The same, calibrated", fused, official))
    print("\n".join([_HEADER, "|---" * 9 + "|", *rows]), end="\n\n")
    pairs = {"From the calibrated peer to the starter": (fused.scores, ours.scores)}
    print(occlusion_gains(pairs, with_levels=True))


if __name__ == "__main__":
    main()
