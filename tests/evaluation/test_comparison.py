"""Seeded properties of the scores, and the paired bootstrap."""

from dataclasses import replace

import numpy as np
import pytest

from panoptic_comp.data.generated import CATEGORIES, generate_scene
from panoptic_comp.data.labels import Source
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.evaluation.comparison import compare
from panoptic_comp.evaluation.image_scores import DatasetScores, score_image
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.structures import Panoptic
from tests.helpers import flattened, panoptic

SCENES = [generate_scene(np.random.default_rng(seed))[1] for seed in range(12)]


def damaged(image, rng):
    """Shifted, with some classes changed, and with scores."""
    segments = [
        replace(s, score=rng.random(), category=(s.category + (rng.random() < 0.2)) % 4)
        if CATEGORIES.is_thing(s.category)
        else s
        for s in image.segments
    ]
    return Panoptic(np.roll(image.ids, rng.integers(14), axis=1), tuple(segments))


def renumbered(image, rng):
    new_ids = np.append(0, rng.choice(2**24 - 1, image.ids.max(), replace=False) + 1).astype(
        np.int32
    )
    segments = [replace(segment, id=int(new_ids[segment.id])) for segment in image.segments]
    return Panoptic(new_ids[image.ids], tuple(segments[i] for i in rng.permutation(len(segments))))


def write(path, images, order=None):
    writer = PanopticWriter(path, CATEGORIES)
    for index in range(len(images)) if order is None else order:
        writer.add(f"{index}.jpg", f"{index}.png", images[index])
    writer.finish()
    return path


def rows_of(differences):
    return [row for rows in differences.values() if isinstance(rows, dict) for row in rows.values()]


def test_truth_against_itself_is_100_in_every_group(tmp_path):
    truth = write(tmp_path / "truth.json", SCENES)
    results = score_file(Source(truth), truth).results
    assert results["PQ"] == results["mIoU"] == 100
    for group in results["occlusion"].values():
        assert group["count"] > 0
        assert (group["recall"], group["SQ"], sum(group["misses"].values())) == (100, 100, 0)


@pytest.mark.parametrize("seed", range(3))
def test_ids_and_the_order_of_images_and_segments_do_not_matter(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sides = {"truth": SCENES, "prediction": [damaged(image, rng) for image in SCENES]}
    plain = [write(tmp_path / f"{name}.json", images) for name, images in sides.items()]
    shuffled = [
        write(tmp_path / f"{name}2.json", [renumbered(i, rng) for i in images], rng.permutation(12))
        for name, images in sides.items()
    ]
    first, second = (score_file(Source(truth), other).results for truth, other in (plain, shuffled))
    assert dict(flattened(second)) == pytest.approx(dict(flattened(first)))

    occlusion = first["occlusion"]
    assert sum(occlusion["all"]["misses"].values()) == first["FN_th"] > 0
    assert occlusion["all"]["recall"] == pytest.approx(first["recall_th"])
    covered = [group["count"] for name, group in occlusion.items() if name.startswith("covered")]
    assert sum(covered) == first["TP_th"] + first["FN_th"]


def scores_of(truths, predictions):
    pairs = zip(truths, predictions, strict=True)
    return DatasetScores([score_image(*pair, CATEGORIES) for pair in pairs], CATEGORIES)


def test_a_model_compared_with_itself_is_all_zeros():
    rng = np.random.default_rng(0)
    scores = scores_of(SCENES, [damaged(image, rng) for image in SCENES])
    rows = rows_of(compare(scores, scores))
    assert len(rows) == 9 + 11 + 4 + 11
    assert {(r["difference"], r["low"], r["high"], r["within_noise"]) for r in rows} == {
        (0, 0, 0, True)
    }


def found_in(images, of):
    """A model that finds the one thing in the first `images` of `of` images."""
    truth, miss = panoptic("12", (1, 0), (2, 4)), panoptic("02", (2, 4))
    return scores_of([truth] * of, [truth] * images + [miss] * (of - images))


def test_the_interval_is_paired_and_as_wide_as_the_binomial_says():
    # They differ in 40 of 400 images: 10 points, with a standard error of 1.5.
    row = compare(found_in(200, of=400), found_in(240, of=400))["overall"]["recall_th"]
    assert (row["difference"], row["within_noise"]) == (10, False)
    assert (row["low"], row["high"]) == pytest.approx((10 - 2.94, 10 + 2.94), abs=0.4)


@pytest.mark.parametrize(("first", "second", "of"), [(20, 21, 40), (0, 3, 3)])
def test_one_changed_image_or_a_tiny_dataset_is_within_noise(first, second, of):
    assert compare(found_in(first, of), found_in(second, of))["overall"]["recall_th"][
        "within_noise"
    ]


def test_a_lower_threshold_gains_recall_but_not_at_equal_false_positives():
    truth = panoptic("1233", (1, 0), (2, 0), (3, 4))
    sure, doubtful, false = (1, 0, False, 0.9), (2, 0, False, 0.3), (3, 0, False, 0.4)
    strict, lax = panoptic("1000", sure), panoptic("1233", sure, doubtful, false)
    differences = compare(*(scores_of([truth] * 20, [model] * 20) for model in (strict, lax)))
    assert differences["occlusion_recall"]["all"]["difference"] == 50
    assert differences["recall_at_equal_FP"]["all"]["difference"] == 0
    assert differences["equal_FP"] == 0
