"""Table 2 of Chen et al. 2019 for a run, then the gains of thresholds and of erasing.

python benchmarks/orders.py output/scenes_orders

Class orders are fitted to the annotated masks of the run's training set, and scored on its test
set. A model is too sure of its training images to set thresholds on, so those and the erasing level
are cross-validated over five folds of the test set.
"""

import argparse
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode
from tqdm import tqdm

from panoptic_comp.data.labels import read_panoptic, read_uncut_masks
from panoptic_comp.fusion.calibration.gains import measure_gain
from panoptic_comp.fusion.calibration.pairs import find_pairs, fit_priors
from panoptic_comp.fusion.calibration.samples import FOLDS, Samples
from panoptic_comp.fusion.calibration.steps import (
    Fits,
    held_out_counts,
    propose_erasing,
    propose_thresholds,
)
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.orders import FITTED, GEOMETRIC, LEARNED
from panoptic_comp.inference.calibrate import model_samples
from panoptic_comp.runs.configs import read_config, use_trained_weights
from panoptic_comp.runs.datasets import configure_datasets, read_split, training_records

VOTES = ("FM,SHR+", "FM,OCFusion+", "FM,SHR+,OCFusion+")


def training_pairs(cfg: CfgNode) -> np.ndarray:
    pairs = []
    for record in tqdm(training_records(cfg), "Finding pairs", unit="image"):
        truth = read_panoptic(record)
        masks = read_uncut_masks(record, truth, cfg.MODEL.ROI_HEADS.NUM_CLASSES)
        pairs.append(find_pairs(masks, truth, cfg.PANOPTIC_COMP.OCCLUSION.MIN_OVERLAP))
    return np.concatenate(pairs)


def print_table(title: str, samples: Samples, rows: dict[str, Fits], classes: slice) -> None:
    """Gains are over the first row."""
    counts = held_out_counts(samples, list(rows.values()), "Merging")
    print(f"\n| {title} | gain | 95% interval |")
    for name, one in zip(rows, counts, strict=True):
        gain = measure_gain(counts[0], one, classes)
        print(
            f"| {name} | {gain.PQ:.2f} | {gain.gain:+.2f} | {gain.low:+.2f} to {gain.high:+.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    cfg = read_config(run)
    use_trained_weights(cfg, run, ())
    configure_datasets(cfg)
    samples = model_samples(cfg, read_split(cfg, cfg.DATASETS.TEST[0]))
    count, pairs = samples.categories.num_things, training_pairs(cfg)
    start = Calibration(samples.categories.names[:count], priors=fit_priors(pairs, count))
    print(f"{np.count_nonzero(pairs['front'] != pairs['back'])} training pairs of two classes")

    def unfitted(settings: Calibration) -> Fits:
        return [settings] * (FOLDS + 1)

    absent = set(LEARNED) - set(samples.heads)
    names = [n for n in (*GEOMETRIC, *FITTED, *LEARNED, *VOTES) if not absent & set(n.split(","))]
    orders = {name: unfitted(replace(start, order=name)) for name in names}
    print_table("order | thing PQ", samples, orders, slice(count))

    shared, by_class = propose_thresholds(samples, unfitted(start))
    thresholds = {"0.5": unfitted(start), "one, fitted": shared, "by class": by_class}
    print_table("threshold | thing PQ", samples, thresholds, slice(count))

    erasing = {
        "none": unfitted(start),
        "below 0.5": unfitted(replace(start, erase_below=0.5)),
        "fitted": propose_erasing(samples, unfitted(start)),
    }
    print_table("erasing | stuff PQ", samples, erasing, slice(count, None))


if __name__ == "__main__":
    main()
