"""The tables of docs/completion.md: completion's scores, from true and from predicted masks.

python benchmarks/completion.py COCOA.json                    # given the visible masks
python benchmarks/completion.py COCOA.json --model starter    # on the images that have photographs
python benchmarks/completion.py generated --model output/demo
python benchmarks/completion.py --speed PHOTOS --model starter
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from panoptic_comp.completion import Completer
from panoptic_comp.completion.network import load_completer
from panoptic_comp.data import generated
from panoptic_comp.data.amodal import AmodalLabels, read_amodal
from panoptic_comp.data.labels import Source, read_labelled_photo, read_panoptic
from panoptic_comp.data.outlines import Patch
from panoptic_comp.evaluation.amodal import AmodalScore, amodal_results, score_amodal
from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import mean_percent
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

COLUMNS = (
    "Things found",
    "Visible mask's IoU",
    "IoU",
    "Hidden part's IoU",
    "Pairs",
    "Forced choice",
    "Listed rightly",
    "Listed in reverse",
    "Light called heavy",
    "Whole left alone",
)


class Case(NamedTuple):
    truth: Panoptic
    categories: Categories
    labels: AmodalLabels  # whole masks only of the things that are hidden
    light: set[int]  # things that are under 30% hidden
    whole: set[int]  # things that nothing hides
    photo: np.ndarray | None


@dataclass
class Tally:
    scores: list[AmodalScore] = field(default_factory=list)
    forced: list[bool] = field(default_factory=list)
    overdone: list[bool] = field(default_factory=list)
    left_alone: list[bool] = field(default_factory=list)

    def add(
        self,
        case: Case,
        prediction: Panoptic,
        amodal: dict[int, Amodal],
        order: dict[tuple[int, int], float],
    ) -> None:
        """`prediction` is in the truth's classes. A pair with no `order` has the lower in front."""
        matching = match(case.truth, prediction)
        entries = {id_: one.to_coco() for id_, one in amodal.items()}
        self.scores.append(score_amodal(case.labels, case.truth, prediction, matching, entries, ""))
        found = {case.truth.segments[t].id: prediction.segments[p].id for t, p, _ in matching.pairs}
        bottoms = {
            s.id: box[3] for s, box in zip(prediction.segments, prediction.boxes(), strict=True)
        }
        for pair in case.labels.in_front:
            if set(pair) <= found.keys():
                front, back = found[pair[0]], found[pair[1]]
                self.forced.append(order.get((front, back), bottoms[front] - bottoms[back]) > 0)
        self.overdone += [amodal[found[i]].visible_fraction < 0.5 for i in case.light & {*found}]
        self.left_alone += [amodal[found[i]].visible_fraction == 1 for i in case.whole & {*found}]

    def row(self) -> list[str]:
        results = amodal_results(self.scores)
        cells = [results[key] for key in ("visible_IoU", "IoU", "hidden_IoU", "pairs")]
        cells += [mean_percent(np.array(self.forced)), results["order"], results["order_reversed"]]
        cells += [mean_percent(np.array(self.overdone)), mean_percent(np.array(self.left_alone))]
        texts = [f"{cell:.1f}" if isinstance(cell, float) else str(cell or "") for cell in cells]
        return [f"{results['matched']} of {results['things']}", *texts]


def labelled_cases(path: Path, needs_photos: bool) -> Iterator[Case]:
    """In the order of their ids. A thing with no whole mask is taken to be under 30% hidden."""
    dataset = Source(path).read()
    for record in sorted(dataset.records, key=lambda record: record["image_id"]):
        if needs_photos and not Path(record["file_name"]).is_file():
            continue
        truth = read_panoptic(record)
        labels = read_amodal(record, truth) or AmodalLabels({}, set(), truth.ids.shape[:2])
        things = {s.id for s in truth.segments if dataset.categories.is_thing(s.category)}
        photo = read_labelled_photo(record) if needs_photos else None
        yield Case(truth, dataset.categories, labels, things - {*labels.patches}, set(), photo)


def generated_cases(count: int) -> Iterator[Case]:
    for index in range(count):
        masks: dict[int, np.ndarray] = {}
        # No training set uses this seed.
        photo, truth = generated.generate_scene(np.random.default_rng([2718, index]), masks)
        shares = {i: np.mean(truth.ids[mask] != i) for i, mask in masks.items()}
        patches = {i: Patch(np.s_[0:, 0:], masks[i]) for i in masks if shares[i] > 0}
        pairs = {
            (front, back)
            for back, mask in masks.items()
            for front in masks
            if front != back and np.mean(truth.ids[mask] == front) >= 0.02
        }
        labels = AmodalLabels(patches, pairs, truth.ids.shape[:2])
        light, whole = {i for i in masks if shares[i] < 0.3}, masks.keys() - patches.keys()
        yield Case(truth, generated.CATEGORIES, labels, light, whole, photo)


def convex_hulls(panoptic: Panoptic) -> dict[int, Amodal]:
    hulls = {}
    for segment in panoptic.segments:
        mask = (panoptic.ids == segment.id).astype(np.uint8)
        area = int(mask.sum())
        cv2.fillConvexPoly(mask, cv2.convexHull(cv2.findNonZero(mask)), 1)
        hulls[segment.id] = Amodal.from_crop(mask, (0, 0), mask.shape[:2], area)
    return hulls


def print_scores(cases: Iterator[Case], predictor: Predictor | None, in_thirds: bool) -> None:
    completer = load_completer()
    nameless = Completer(completer.network, ())
    tallies: dict[str, Tally] = defaultdict(Tally)
    for index, case in enumerate(tqdm(cases, "Scoring", unit="image")):
        given = case.truth, case.categories
        tallies["Convex hull; the lower is in front"].add(
            case, case.truth, convex_hulls(case.truth), {}
        )
        answers = completer(*given), completer.order(*given)
        tallies["True visible masks"].add(case, case.truth, *answers)
        if in_thirds:
            part = "Without the tuning third" if index % 3 else "The tuning third"
            tallies[part].add(case, case.truth, *answers)
            answers = nameless(*given), nameless.order(*given)
            tallies["Class names withheld"].add(case, case.truth, *answers)
        if predictor and case.photo is not None:
            given = predictor(case.photo).panoptic, predictor.categories
            indices = predictor.categories.indices_in(case.categories)
            classes = [len(case.categories) if i is None else i for i in indices]
            answers = completer(*given), completer.order(*given)
            tallies["Predicted masks"].add(case, given[0].relabelled(classes), *answers)
    print(f"| | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for name, tally in tallies.items():
        print(f"| {name} | {' | '.join(tally.row())} |")


def print_speed(folder: Path, predictor: Predictor, count: int = 20) -> None:
    """Wall-clock and CPU seconds for a photograph, with the first left out as a warm-up."""
    laps, things = [], []
    for path in tqdm(sorted(folder.iterdir())[: count + 1], "Timing", unit="image"):
        clocks = [(time.perf_counter(), time.process_time())]
        scene = predictor(path)
        clocks.append((time.perf_counter(), time.process_time()))
        things.append(len(scene.amodal))
        clocks.append((time.perf_counter(), time.process_time()))
        laps.append(np.diff(clocks, axis=0))
    print(f"{np.mean(things[1:]):.1f} things a photograph")
    for clock, (model, completion) in zip(("Wall", "CPU"), np.mean(laps[1:], 0).T, strict=True):
        print(
            f"{clock}: model {model:.3f} s, completion {completion:.3f} s, {completion / model:.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "labels", nargs="?", default="generated", help='amodal labels, or "generated"'
    )
    parser.add_argument("--model", help="also score, or time, this model's own masks")
    parser.add_argument("--speed", type=Path, metavar="PHOTOS")
    args = parser.parse_args()
    predictor = Predictor(args.model) if args.model else None
    if args.speed:
        print_speed(args.speed, predictor or Predictor())
    elif args.labels == "generated":
        print_scores(generated_cases(200), predictor, in_thirds=False)
    else:
        cases = labelled_cases(Path(args.labels), needs_photos=bool(predictor))
        print_scores(cases, predictor, in_thirds=not predictor)


if __name__ == "__main__":
    main()
