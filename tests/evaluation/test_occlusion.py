"""Hand-worked cases. In the pictures, a digit is a segment's id and 0 is void."""

import pytest

from panoptic_comp.evaluation.diagnosis import (
    missing_label_candidates,
    occlusion_results,
    recall_at_false_positives,
)
from panoptic_comp.evaluation.image_scores import DatasetScores, score_image
from panoptic_comp.evaluation.occlusion import MISSES, groups
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES, PERSON, SKY, panoptic

CATEGORIES = Categories.from_coco(CLASSES)
TRUTH = {1: (1, PERSON), 2: (2, PERSON), 3: (3, CAR), 4: (4, SKY), 5: (5, PERSON, True)}


def picture(rows):
    return panoptic(rows, *(segment for id_, segment in TRUTH.items() if str(id_) in rows))


def scores(*pairs):
    return DatasetScores([score_image(*pair, CATEGORIES) for pair in pairs], CATEGORIES)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("111112 111112", {"pure", "covered_0_5", "whole"}),
        ("14441 11111", {"pure", "covered_0_5", "whole"}),
        ("1111211111 1111111111", {"type_I", "covered_0_5", "whole"}),
        ("13311 11111", {"type_II", "covered_5_20", "whole"}),
        ("15511 11111", {"type_I", "covered_5_20", "whole"}),
        ("12331 11111", {"type_I", "type_II", "covered_20_40", "crowded", "whole"}),
        ("13331 13331", {"type_II", "covered_40_100", "crowded", "split"}),
        ("11411", {"pure", "covered_0_5", "split"}),
        ("14 41", {"pure", "covered_0_5", "whole"}),
        ("1" * 20 + "41", {"pure", "covered_0_5", "whole"}),
        ("1" * 100 + "2 " + "1" * 101, {"pure", "covered_0_5", "whole"}),
    ],
    ids=[
        *("neighbour outside the box", "stuff is no neighbour", "exactly 5%", "exactly 20%"),
        *("a crowd is a neighbour", "both types", "cut in two", "cut by stuff"),
        *("joined at a corner", "a speck is no piece", "a speck is no neighbour"),
    ],
)
def test_the_groups_of_the_first_thing(rows, expected):
    things = score_image(picture(rows), picture(rows), CATEGORIES).things
    assert {name for name, members in groups(things).items() if members[0]} == {"all", *expected}


@pytest.mark.parametrize(
    ("truth", "prediction", "kind"),
    [
        ("1112222", "2222222", "merged"),
        ("111222", "111111", "merged"),
        ("1113333", "3333333", "swallowed"),
        ("1114444", "3334444", "wrong_class"),
        ("1114444", "1444444", "poor_mask"),
        ("1114444", "1111111", "poor_mask"),
        ("1114444", "4444444", "not_found"),
        ("1114444", "0004444", "not_found"),
        ("1111222", "0002222", "not_found"),
    ],
)
def test_how_the_first_thing_was_missed(truth, prediction, kind):
    things = score_image(picture(truth), picture(prediction), CATEGORIES).things
    assert things["miss"][0] == MISSES.index(kind)


def test_a_group_has_its_count_recall_sq_and_misses():
    results = occlusion_results(
        scores((picture("111142233 444442233"), picture("111442222 444442222")))
    )
    assert (results["pure"]["count"], results["pure"]["SQ"]) == (3, 75)
    assert results["pure"]["recall"] == pytest.approx(100 / 3)
    assert results["pure"]["misses"] == dict.fromkeys(MISSES, 0) | {"poor_mask": 1, "swallowed": 1}
    assert (results["split"]["count"], results["split"]["recall"]) == (0, None)


def test_the_threshold_rises_until_the_false_positives_fit():
    # Found at 0.9 and 0.6; false at 0.7 and, tying with a true one, at 0.6.
    guesses = zip((1, 2, 3, 4), (0.9, 0.6, 0.7, 0.6), strict=True)
    prediction = panoptic("1234", *((id_, PERSON, False, score) for id_, score in guesses))
    points = recall_at_false_positives(scores((picture("1244"), prediction)))
    assert [
        (p["FP_per_image"], p["FP"], p["threshold"], p["recall"]["all"]) for p in points[2:]
    ] == [
        (0.5, 0, 0.7, 50),
        (1, 1, 0.6, 50),
        (2, 2, None, 100),
    ]


def test_without_scores_there_is_no_recall_at_false_positives():
    assert recall_at_false_positives(scores((picture("14"), picture("14")))) is None


def test_only_a_confident_false_thing_on_no_true_thing_may_be_a_missing_label():
    # On a true car, confident on sky, and doubtful on sky.
    guesses = zip((1, 2, 3), (0.99, 0.9, 0.7), strict=True)
    prediction = panoptic("1122330", *((id_, PERSON, False, score) for id_, score in guesses))
    dataset = scores((picture("3344444"), prediction))
    candidate = {"image": "a.jpg", "class": "person", "score": 0.9, "box": [2, 0, 4, 1]}
    assert missing_label_candidates(dataset, ["a.jpg"]) == {"count": 1, "candidates": [candidate]}
    assert len(dataset.false_things) == 3
