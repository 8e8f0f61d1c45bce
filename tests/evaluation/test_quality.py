import pytest

from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import class_scores, count_image, group_scores
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES, PERSON, SKY, panoptic

CATEGORIES = Categories.from_coco(CLASSES)


def score(truth, prediction):
    totals = count_image(truth, prediction, match(truth, prediction), CATEGORIES)
    return {**group_scores(totals, CATEGORIES), "per_class": class_scores(totals, CATEGORIES)}


def counts(results):
    return results["TP"], results["FP"], results["FN"]


def test_a_hand_worked_image():
    truth = panoptic("1111223333", (1, PERSON), (2, PERSON), (3, SKY))
    results = score(truth, panoptic("5550667777", (5, PERSON), (6, CAR), (7, SKY)))
    assert counts(results) == (2, 1, 1)
    # Person: IoU 3/4, and one missed. Car: one false positive. Sky: perfect.
    assert results["PQ"] == pytest.approx(100 * (0.75 / 1.5 + 0 + 1) / 3)
    assert results["SQ_th"] == pytest.approx(100 * (0.75 + 0) / 2)
    assert results["RQ_th"] == pytest.approx(100 * (1 / 1.5 + 0) / 2)
    assert results["recall_th"] == 50
    assert results["mIoU"] == pytest.approx(100 * (3 / 6 + 0 + 1) / 3)
    assert results["per_class"]["9"]["PQ"] is None


def test_an_iou_of_exactly_half_is_no_match():
    assert counts(score(panoptic("1111", (1, CAR)), panoptic("2200", (2, CAR)))) == (0, 1, 1)


def test_spilling_onto_void_costs_nothing():
    results = score(panoptic("1000", (1, CAR)), panoptic("2222", (2, CAR)))
    assert results["PQ"] == results["mIoU"] == 100


@pytest.mark.parametrize(("predicted", "false_positives"), [(PERSON, 0), (CAR, 1)])
def test_a_crowd_excuses_only_its_own_class_and_is_never_missed(predicted, false_positives):
    results = score(panoptic("1111", (1, PERSON, True)), panoptic("2222", (2, predicted)))
    assert counts(results) == (0, false_positives, 0)


def test_an_absent_group_has_no_score():
    results = score(panoptic("11", (1, SKY)), panoptic("11", (1, SKY)))
    assert (results["PQ"], results["PQ_th"], results["recall_th"]) == (100, None, None)
