import numpy as np
import pytest

from panoptic_comp import UserError
from panoptic_comp.fusion.calibration.pairs import PAIR, fit_priors
from panoptic_comp.fusion.orders import FITTED, GEOMETRIC, build_order
from tests.fusion.helpers import pasted

A, B, C = range(3)
LARGE, SMALL = (0, 0, 30, 30), (5, 5, 15, 15)
ONE_OF_EACH = pasted((A, 0.6, LARGE), (B, 0.7, (0, 0, 20, 20)), (C, 0.8, SMALL))


def priors_from(*rows):
    """From (count, front class, back class, log of the back's area over the front's)."""
    pairs = [pair for count, *pair in rows for _ in range(count)]
    return fit_priors(np.array(list(map(tuple, pairs)), dtype=PAIR), 3)


def first_over_second(order, first, second, priors=None):
    return int(build_order(order, priors)(pasted(first, second))[0, 1])


@pytest.mark.parametrize(
    ("order", "two_classes", "one_class"),
    [("score", 1, 1), ("size", -1, 0), ("size+", -1, 0), ("SHR", -1, -1), ("SHR+", -1, 0)],
)
def test_a_small_thing_inside_a_more_confident_one(order, two_classes, one_class):
    assert first_over_second(order, (A, 0.9, LARGE), (B, 0.6, SMALL)) == two_classes
    assert first_over_second(order, (A, 0.9, LARGE), (A, 0.6, SMALL)) == one_class


@pytest.mark.parametrize(("left", "expected"), [(24, -1), (25, 0)])
def test_shr_needs_more_than_half_of_the_box_inside(left, expected):
    assert first_over_second("SHR", (A, 0.9, LARGE), (B, 0.6, (left, 0, left + 10, 10))) == expected


def test_shr_takes_the_larger_share_when_each_box_is_in_the_other():
    assert first_over_second("SHR", (A, 0.9, LARGE), (B, 0.6, (0, 0, 28, 28))) == -1


def test_two_guesses_at_one_objects_class_are_left_to_the_score():
    truck, car = (A, 0.9, LARGE), (B, 0.6, (0, 0, 29, 29))
    assert first_over_second("size", truck, car) == -1
    assert first_over_second("size+", truck, car) == 0
    assert first_over_second("size+", truck, (B, 0.6, (10, 10, 39, 39))) == -1


def test_fm_infers_a_over_c_from_a_over_b_and_b_over_c():
    priors = priors_from((5, A, B, 0), (5, B, C, 0))
    assert build_order("FM", priors)(ONE_OF_EACH).tolist() == [[0, 1, 1], [-1, 0, 1], [-1, -1, 0]]
    assert build_order("SM", priors)(ONE_OF_EACH).tolist() == [[0, 1, 0], [-1, 0, 1], [0, -1, 0]]


@pytest.mark.parametrize(("wins", "losses", "expected"), [(3, 1, 1), (2, 1, 0), (1, 3, -1)])
def test_sm_believes_three_pairs_in_four(wins, losses, expected):
    priors = priors_from((wins, A, B, 0), (losses, B, A, 0))
    assert first_over_second("SM", (A, 0.6, LARGE), (B, 0.9, SMALL), priors) == expected


def test_a_cycle_stays_in_sm_and_cancels_in_fm():
    priors = priors_from((4, A, B, 0), (4, B, C, 0), (4, C, A, 0))
    assert build_order("SM", priors)(ONE_OF_EACH).tolist() == [[0, 1, -1], [-1, 0, 1], [1, -1, 0]]
    assert not build_order("FM", priors)(ONE_OF_EACH).any()


@pytest.mark.parametrize(("pairs", "expected"), [(1, -1), (100, 1)])
def test_size_decides_until_a_class_has_shown_otherwise_often(pairs, expected):
    priors = priors_from((pairs, A, B, -np.log(9)))
    assert first_over_second("FM_size", (A, 0.9, LARGE), (B, 0.6, SMALL), priors) == expected


def test_pairs_within_a_class_give_no_priors():
    assert priors_from((9, A, A, 1)) is None


@pytest.mark.parametrize(("order", "expected"), [("score,size", 0), ("score, size, shr", -1)])
def test_the_majority_wins_a_vote(order, expected):
    assert first_over_second(order, (A, 0.9, LARGE), (B, 0.6, SMALL)) == expected


@pytest.mark.parametrize("order", [*GEOMETRIC, *FITTED])
def test_no_two_things_are_each_in_front_of_the_other(order):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 20, (30, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 20, (30, 2))])
    things = pasted(*zip(rng.integers(3, size=30), rng.random(30), boxes, strict=True))
    occlusion_logits = build_order(order, priors_from((3, A, B, 1), (2, C, B, -1)))(things)
    assert occlusion_logits.any()
    assert np.array_equal(occlusion_logits, -occlusion_logits.T)


@pytest.mark.parametrize(
    ("order", "advice"), [("depth", "Choose from"), ("FM", "calibrate"), ("SRM", "OCCLUSION.HEADS")]
)
def test_an_order_that_cannot_be_had_says_why(order, advice):
    with pytest.raises(UserError, match=advice):
        build_order(order)
