"""What flipping, scales and a second model add to a run's PQ on its test set, and what they cost.

python benchmarks/views.py RUN OTHER_RUN
"""

import argparse
import time
from typing import Any

import numpy as np
from tqdm import tqdm

from panoptic_comp import load_config
from panoptic_comp.data.dataset import Dataset
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic
from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import count_image
from panoptic_comp.fusion.calibration.gains import measure_gain
from panoptic_comp.fusion.orders import DEFAULT_ORDER
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.runs.configs import read_config
from panoptic_comp.runs.datasets import read_split, register_split


def measure(predictor: Predictor, dataset: Dataset, name: str) -> tuple[np.ndarray, float]:
    """Each image's counts, and the mean seconds from a photograph to its panoptic map."""
    counts, seconds = [], 0.0
    for record in tqdm(dataset.records, name, unit="image"):
        photo, truth = read_labelled_photo(record), read_panoptic(record)
        start = time.perf_counter()
        prediction = predictor(photo).panoptic
        seconds += time.perf_counter() - start
        counts.append(count_image(truth, prediction, match(truth, prediction), dataset.categories))
    return np.stack(counts), seconds / len(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("other")
    args = parser.parse_args()
    cfg = read_config(args.run)
    dataset = read_split(cfg, register_split(cfg, "TEST")[0])
    augmented = ["TEST.AUG.ENABLED", True]
    usual = ["TEST.AUG.MIN_SIZES", (cfg.INPUT.MIN_SIZE_TEST,)]
    usual += ["TEST.AUG.MAX_SIZE", cfg.INPUT.MAX_SIZE_TEST]
    rows: dict[str, list[Any]] = {
        "one view": [],
        "flip": [*augmented, *usual],
        "scales": [*augmented, "TEST.AUG.FLIP", False],
        "ensemble": ["PANOPTIC_COMP.ENSEMBLE.RUNS", [args.other]],
    }
    # In every row, since an ensemble has no panoptic head.
    greedy = ["PANOPTIC_COMP.FUSION.ORDER", DEFAULT_ORDER]
    results = {
        name: measure(Predictor(load_config(args.run, greedy + overrides)), dataset, name)
        for name, overrides in rows.items()
    }
    print("| | PQ | gain | 95% interval | seconds an image |")
    for name, (counts, seconds) in results.items():
        gain = measure_gain(results["one view"][0], counts)
        interval = f"{gain.low:+.1f} to {gain.high:+.1f}"
        print(f"| {name} | {gain.PQ:.1f} | {gain.gain:+.1f} | {interval} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
