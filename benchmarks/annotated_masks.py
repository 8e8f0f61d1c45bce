"""Fuse a dataset's own overlapping masks, with random scores, and score them on its panoptic maps.

python benchmarks/annotated_masks.py panoptic_train2017.json instances_train2017.json

Only the order can go wrong. The fitted rows are cross-validated over five folds of the images.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from panoptic_comp.data.labels import Source
from panoptic_comp.evaluation.quality import panoptic_quality
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.files import read_json, write_json
from panoptic_comp.fusion.calibration.search import Search
from panoptic_comp.fusion.calibration.steps import held_out_counts, propose_orders
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.inference.calibrate import labelled_images, result_samples
from panoptic_comp.inference.result_files import ResultFiles, fuse_files


def thing_qualities(source: Source, results: Path) -> Iterator[tuple[str, float]]:
    dataset = labelled_images(source, limit=5000)
    count, files = dataset.categories.num_things, ResultFiles(dataset, results)
    default, out = Calibration(dataset.categories.names[:count]), results.with_name("fused")
    fuse_files(dataset, files, default, out)
    yield "fuse, by default", score_file(source, out / "panoptic.json").results["PQ_th"]

    search = Search(result_samples(files, dataset), default)
    orders = propose_orders(search.samples, search.fits)
    counts = held_out_counts(search.samples, list(orders.values()), "Merging")
    search.run()
    for name, one in zip([*orders, "calibrated"], [*counts, search.counts], strict=True):
        yield name, float(panoptic_quality(one.sum(0)[:count]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("instances", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    things = [entry for entry in read_json(args.instances)["annotations"] if not entry["iscrowd"]]
    rows = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(args.seeds):
            rng, results = np.random.default_rng(seed), Path(folder, "results.json")
            write_json(results, [{**thing, "score": rng.uniform(0.5, 1)} for thing in things])
            source = Source(args.labels, instances=args.instances)
            for name, quality in thing_qualities(source, results):
                rows[name].append(quality)
    print("| order | thing PQ, mean | lowest |")
    for name, values in rows.items():
        print(f"| {name} | {np.mean(values):.1f} | {min(values):.1f} |")


if __name__ == "__main__":
    main()
