"""Does completion's order help the greedy merge, where two masks of one class overlap?

python benchmarks/completion_order.py LABELS --model starter
python benchmarks/completion_order.py LABELS --results INSTANCES.json

Each such pair is shown to the network both ways round, and the way that it believes more is taken.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from tqdm import tqdm

from panoptic_comp.completion import Completer
from panoptic_comp.completion.network import load_completer
from panoptic_comp.data.dataset import Dataset
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import count_image
from panoptic_comp.fusion.calibration.gains import measure_gain
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.pasted_masks import PastedMasks, paste_evidence
from panoptic_comp.inference.models import Segmenter, load_model
from panoptic_comp.inference.result_files import ResultFiles
from panoptic_comp.runs.configs import load_config
from panoptic_comp.structures import Categories, Panoptic, Segment

# A pair is reordered if the two share less than this part of the smaller mask. Pairs that share
# more than half are often two guesses at one object.
LIMITS = (0.5, 1.0)
_LEAST_SHARED = 0.01

Inputs = Iterator[tuple[GreedyMerge, PastedMasks]]


def model_masks(model: str, dataset: Dataset) -> Inputs:
    """The model must have the dataset's classes."""
    cfg = load_config(model)
    network, mapper = load_model(cfg), PanopticMapper(cfg, is_train=False)
    for record in dataset.records:
        ((evidence, _),) = Segmenter(network)([mapper(record)])
        yield network.merger, paste_evidence(evidence, network.merger.thresholds, False)


def file_masks(results: Path, dataset: Dataset) -> Inputs:
    files, categories = ResultFiles(dataset, results), dataset.categories
    merger = Calibration(categories.thing_names).merger()
    for record in dataset.records:
        yield merger, files(record)


def learnt_order(
    completer: Completer, categories: Categories, merger: GreedyMerge, masks: PastedMasks
) -> tuple[np.ndarray, np.ndarray]:
    """(N, N): the logit that the row is in front, and the part of the smaller that they share."""
    logits, shares = np.zeros((2, len(masks.things), len(masks.things)))
    confident = np.flatnonzero(masks.scores >= np.asarray(merger.thresholds)[masks.classes])
    for a, b in combinations(confident.tolist(), 2):
        if masks.classes[a] != masks.classes[b]:
            continue
        shares[a, b] = masks.overlaps(a, [b])[0] / masks.areas[[a, b]].min()
        if not _LEAST_SHARED < shares[a, b] < 1:
            continue
        segments = tuple(Segment(row + 1, int(masks.classes[row])) for row in (a, b))
        for back_to_front in [(a, b), (b, a)]:
            ids = np.zeros(masks.size, dtype=np.int32)
            for row in back_to_front:
                ids.put(masks.pixels(row), row + 1)
            logits[a, b] += completer.order(Panoptic(ids, segments), categories).get(
                (a + 1, b + 1), 0
            )
    return logits - logits.T, shares + shares.T


def with_order(merger: GreedyMerge, logits: np.ndarray) -> GreedyMerge:
    return replace(merger, order=lambda masks: np.where(logits != 0, logits, merger.order(masks)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", default="starter")
    parser.add_argument("--results", type=Path, help="COCO results, in place of a model")
    args = parser.parse_args()
    dataset, completer = Source(args.labels).read(), load_completer()
    categories = dataset.categories
    inputs = file_masks(args.results, dataset) if args.results else model_masks(args.model, dataset)

    counts, pairs = [], np.zeros(len(LIMITS), dtype=int)
    for record, (merger, masks) in zip(tqdm(dataset.records, unit="image"), inputs, strict=True):
        logits, shares = learnt_order(completer, categories, merger, masks)
        orders = [logits * (shares < limit) for limit in LIMITS]
        pairs += [np.count_nonzero(order > 0) for order in orders]
        merged = [one.merge(masks) for one in (merger, *(with_order(merger, o) for o in orders))]
        truth = read_panoptic(record)
        counts.append([count_image(truth, one, match(truth, one), categories) for one in merged])

    by_score, *reordered = np.swapaxes(counts, 0, 1)
    print("| Shared part | Pairs | Thing PQ | Gain over the score's order | 95% interval |")
    for limit, count, after in zip(LIMITS, pairs, reordered, strict=True):
        gain = measure_gain(by_score, after, slice(categories.num_things))
        print(
            f"| Under {limit:.0%} | {count} | {gain.PQ:.2f} | {gain.gain:+.2f} "
            f"| {gain.low:+.2f} to {gain.high:+.2f} |"
        )


if __name__ == "__main__":
    main()
