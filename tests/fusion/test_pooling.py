import pickle

import pytest
import torch

from panoptic_comp.fusion.pooling import EvidencePool
from panoptic_comp.structures import Evidence
from tests.fusion.helpers import random_evidence


def detections(*rows, side=100, **more):
    """From (class index, score, box, the mask's probability) for each."""
    classes, scores, boxes, masks = map(torch.tensor, zip(*rows, strict=True))
    logits = masks.logit()[:, None, None].expand(-1, 4, 4)
    semantic = torch.zeros(1, side // 4, side // 4)
    return Evidence(
        boxes.float(), classes, scores, logits, (side, side), (100, 100), semantic, 4, **more
    )


def pooled(*views):
    pool = EvidencePool(nms_thresh=0.5, max_detections=10)
    for view in views:
        pool.add_things(view)
        pool.add_semantic(view, 1 / len(views))
    return pool.result()


def test_one_object_in_two_views_keeps_the_better_box_and_gets_the_mean_score():
    result = pooled(
        detections((0, 0.6, [10, 10, 50, 50], 0.2), (1, 0.8, [10, 10, 50, 50], 0.5)),
        detections((0, 0.9, [22, 20, 100, 100], 0.7), side=200),
    )
    assert result.classes.tolist() == [0, 1]
    assert result.boxes.tolist() == [[11, 10, 50, 50], [10, 10, 50, 50]]
    assert result.scores.tolist() == pytest.approx([0.75, 0.4])
    assert result.mask_logits.sigmoid()[:, 2, 2].tolist() == pytest.approx([0.5, 0.5])


def test_a_negative_limit_keeps_every_detection():
    pool = EvidencePool(nms_thresh=0.5, max_detections=-1)
    view = detections((0, 0.6, [10, 10, 50, 50], 0.9), (1, 0.8, [60, 60, 90, 90], 0.9))
    pool.add_things(view)
    pool.add_semantic(view, 1.0)
    assert sorted(pool.result().classes.tolist()) == [0, 1]


def test_occlusion_logits_follow_their_things():
    large, small = (0, 0.6, [0, 0, 50, 50], 0.9), (1, 0.8, [9, 9, 20, 20], 0.9)
    first_in_front = torch.tensor([[0.0, 1], [-1, 0]])
    result = pooled(
        detections(large, small, occlusion_logits={"SRM": first_in_front}),
        detections(small, large, occlusion_logits={"SRM": 3 * first_in_front}),
    )
    assert result.classes.tolist() == [1, 0]
    assert result.occlusion_logits["SRM"].tolist() == [[0, 2], [-2, 0]]


@pytest.mark.parametrize("counts", [(0, 0), (0, 1), (1, 0)])
def test_a_view_may_have_no_detections(counts):
    assert len(pooled(*(random_evidence(count, 4) for count in counts)).scores) == sum(counts)


def test_what_it_holds_does_not_grow_with_the_views():
    def size_after(views):
        pool = EvidencePool(0.5, 10)
        for _ in range(views):
            view = random_evidence(10, 4)
            pool.add_things(view)
            pool.add_semantic(view, 1)
        return len(pickle.dumps(pool))

    assert size_after(40) < 1.05 * size_after(4)
