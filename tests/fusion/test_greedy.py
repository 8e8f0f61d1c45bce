from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from detectron2.modeling.meta_arch.panoptic_fpn import combine_semantic_and_instance_outputs
from detectron2.modeling.postprocessing import detector_postprocess, sem_seg_postprocess

from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.erasing import region_confidence
from panoptic_comp.fusion.run_lengths import runs_of
from panoptic_comp.modeling.meta_arch.outputs import raw_instances
from tests.fusion.helpers import areas, moved, pasted, random_evidence

NAMES = ("person", "tie", "cup")
PERSON, TIE, CUP, WALL, FLOOR = range(5)
BODY, CHEST = (0, 0, 20, 30), (8, 8, 12, 18)


def merger(min_stuff_area=1, **settings):
    return Calibration(NAMES, **settings).merger(["SRM"], min_stuff_area=min_stuff_area)


def test_tie_survives_inside_a_higher_scoring_person():
    things = pasted((PERSON, 0.9, BODY), (TIE, 0.6, CHEST), stuff=WALL)
    assert areas(merger().merge(things)) == [(PERSON, 560), (TIE, 40), (WALL, 1000)]
    assert areas(merger(order="score").merge(things)) == [(PERSON, 600), (WALL, 1000)]


def test_a_less_confident_class_for_the_same_object_does_not_replace_it():
    things = pasted((PERSON, 0.9, BODY), (CUP, 0.6, (0, 0, 20, 29)))
    assert areas(merger().merge(things)) == [(PERSON, 600)]


def test_a_rejected_thing_changes_nothing():
    # The third would take a corner of the cup, but is mostly behind the first.
    kept = (PERSON, 0.9, BODY), (CUP, 0.8, (20, 0, 40, 40))
    with_it = merger().merge(pasted(*kept, (PERSON, 0.7, (10, 0, 24, 10))))
    without = merger().merge(pasted(*kept))
    assert np.array_equal(with_it.ids, without.ids)
    assert with_it.segments == without.segments


@pytest.mark.parametrize(("left", "count"), [(15, 2), (14, 1)])
def test_a_thing_is_kept_if_half_of_it_shows(left, count):
    things = pasted((PERSON, 0.9, BODY), (PERSON, 0.8, (left, 0, left + 10, 10)))
    assert len(merger().merge(things).segments) == count


def test_a_thing_that_is_later_covered_whole_leaves_no_segment():
    occlusion_logits = {"SRM": np.array([[0, -1], [1, 0]])}
    things = pasted((TIE, 0.9, CHEST), (PERSON, 0.6, BODY), occlusion_logits=occlusion_logits)
    assert areas(merger(order="SRM").merge(things)) == [(PERSON, 600)]


def test_a_cycle_gives_each_thing_the_overlap_that_it_wins():
    occlusion_logits = {"SRM": np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])}
    bars = (0, 0, 30, 10), (20, 0, 30, 30), (0, 5, 25, 25)
    things = pasted(
        *zip(range(3), (0.9, 0.8, 0.7), bars, strict=True), occlusion_logits=occlusion_logits
    )
    ids = merger(order="SRM").merge(things).ids
    assert [ids[2, 27], ids[20, 22], ids[7, 10]] == [1, 2, 3]


@pytest.mark.parametrize("scores", [(0.9, 0.8), (0.8, 0.8)])
def test_equal_sizes_go_by_score_and_equal_scores_by_their_order(scores):
    things = pasted((CUP, scores[0], (0, 0, 10, 10)), (TIE, scores[1], (8, 0, 18, 10)))
    assert areas(merger().merge(things)) == [(CUP, 100), (TIE, 80)]


def test_no_detections_leave_the_stuff():
    assert areas(merger().merge(pasted(stuff=FLOOR))) == [(FLOOR, 1600)]
    assert not merger().merge(pasted()).ids.any()


def test_each_class_has_its_threshold():
    things = pasted((PERSON, 0.6, BODY), (TIE, 0.3, CHEST), (CUP, 0.4, (30, 30, 40, 40)))
    merge = merger(class_thresholds={"person": 0.7, "tie": 0.3}).merge
    assert areas(merge(things)) == [(TIE, 40)]


@pytest.mark.parametrize(("seed", "count"), list(enumerate([0, 1, 2, 25, 25, 25, 60])))
def test_in_score_order_it_is_detectron2s_merge(merging_device, seed, count):
    torch.manual_seed(seed)
    evidence = random_evidence(count, channels=5, stride=1, original_size=(135, 165))
    evidence = replace(evidence, merged_things=True)
    actual = merger(min_stuff_area=3000, order="score")(moved(evidence, merging_device))

    semantic = sem_seg_postprocess(evidence.semantic_logits, evidence.input_size, 135, 165)
    instances = detector_postprocess(raw_instances(evidence), 135, 165)
    ids, entries = combine_semantic_and_instance_outputs(
        instances, semantic.argmax(0), 0.5, 3000, 0.5
    )
    assert np.array_equal(actual.ids, ids)
    assert [(s.id, s.category, s.score, s.detection) for s in actual.segments] == [
        (e["id"], e["category_id"] + 2 * (not e["isthing"]), e.get("score"), e.get("instance_id"))
        for e in entries
    ]


def test_without_semantic_logits_all_but_the_things_is_void(merging_device):
    evidence = moved(random_evidence(9, 5), merging_device)
    things = [area for area in areas(merger()(evidence)) if area[0] < WALL]
    assert things
    assert areas(merger()(replace(evidence, semantic_logits=None))) == things


def test_doubtful_stuff_is_erased_and_sure_stuff_stays(merging_device):
    logits = torch.zeros(5, 8, 8)
    logits[WALL, :4], logits[FLOOR, 4:] = 4, 1  # probabilities of 0.93 and 0.40
    evidence = replace(
        random_evidence(0, 5), semantic_logits=logits, input_size=(32, 32), original_size=(32, 32)
    )
    evidence = moved(evidence, merging_device)
    assert [category for category, _ in areas(merger()(evidence))] == [WALL, FLOOR]
    assert [category for category, _ in areas(merger(erase_below=0.5)(evidence))] == [WALL]


def confidence_map(stuff, probabilities, scale):
    starts, _, confidence = region_confidence(*runs_of(stuff), probabilities, scale)
    return confidence.repeat(np.diff(starts, append=stuff.size)).reshape(stuff.shape)


@pytest.mark.parametrize("seed", range(20))
def test_regions_are_the_patches_that_touch_once_dilated(seed):
    rng, side = np.random.default_rng(seed), 1 + seed % 10
    stuff = np.where(rng.random((47, 61)) < 0.6 / side**2, rng.integers(2, size=(47, 61)), -1)
    probabilities = rng.random(stuff.shape)
    actual = confidence_map(stuff, probabilities, side / 101)
    for own in (stuff == 0, stuff == 1):
        dilated = cv2.dilate(own.astype(np.uint8), np.ones((side, side), np.uint8))
        regions = cv2.connectedComponents(dilated)[1][own]
        means = [probabilities[own][regions == region].mean() for region in regions]
        assert actual[own] == pytest.approx(means, abs=1e-6)


@pytest.mark.parametrize(("gap", "expected"), [(100, 0.3), (101, 0.9)])
def test_a_confident_speck_is_judged_with_a_doubtful_patch_nearby(gap, expected):
    stuff, probabilities = np.full((1, 200), -1), np.full((1, 200), 0.1)
    stuff[0, :3] = stuff[0, 3 + gap] = WALL
    probabilities[0, 3 + gap] = 0.9
    assert confidence_map(stuff, probabilities, 1)[0, 3 + gap] == pytest.approx(expected)
