import pytest
import torch

from panoptic_comp.modeling.meta_arch.rescoring import Rescoring
from panoptic_comp.modeling.rois import Detections
from tests.fusion.helpers import rectangle
from tests.modeling.helpers import model_and_batch
from tests.overlaps import write_overlaps


def scores_after(rescoring, *things, semantic=None, device="cpu"):
    """From (class, score, rectangle of 16x16 cells) for each thing. All have the same box."""
    classes, scores, cells = zip(*things, strict=True)
    masks = torch.stack([torch.from_numpy(rectangle(*one, size=(16, 16))) for one in cells])
    tensors = [[[0.0, 0, 64, 64]] * len(things), classes, scores]
    found = Detections(*(torch.tensor([part], device=device) for part in tensors))
    semantic = None if semantic is None else semantic[None].to(device)
    found, _ = rescoring(found, masks[None].to(device) * 20.0 - 10, semantic, (64, 64))
    return found.scores[0].tolist()


@pytest.mark.parametrize(
    ("category", "cells", "is_kept"),
    [
        (0, (8, 0, 16, 16), True),
        (0, (0, 0, 8, 15), False),
        (0, (2, 2, 6, 6), False),
        (1, (2, 2, 6, 6), True),
        (1, (0, 0, 8, 15), False),
    ],
    ids=["a neighbour", "a copy", "a part", "a tie on a person", "another guess at the class"],
)
def test_mask_nms_judges_by_pixels_and_not_by_boxes(device, category, cells, is_kept):
    both = (category, 0.5, cells), (0, 0.75, (0, 0, 8, 16))
    assert scores_after(Rescoring(mask_nms=True), *both, device=device) == [0.75, 0.5 * is_kept]


def test_a_mask_around_a_better_one_is_dropped_and_then_suppresses_nothing():
    things = (0, 0.75, (0, 0, 3, 16)), (0, 0.5, (0, 0, 16, 16)), (0, 0.25, (8, 0, 16, 16))
    assert scores_after(Rescoring(mask_nms=True), *things) == [0.75, 0.25, 0]


def test_an_uncut_mask_survives_half_hidden_and_its_copy_does_not(tmp_path):
    uncut = "PANOPTIC_COMP.DATA.TRAIN.INSTANCES", tmp_path / "instances.json"
    labels = write_overlaps(tmp_path, 1)
    model, _ = model_and_batch(labels, *uncut, "PANOPTIC_COMP.RESCORING.MASK_NMS", True)
    things = (0, 0.75, (0, 0, 8, 16)), (0, 0.5, (4, 0, 12, 16)), (0, 0.25, (4, 0, 12, 15))
    assert scores_after(model.rescoring, *things) == [0.75, 0.5, 0]


def test_the_semantic_head_is_asked_only_inside_the_mask(device):
    probabilities = torch.tensor([0.01, 0.9, 0.09]).view(3, 1, 1).repeat(1, 16, 16)
    probabilities[:, :, :8] = torch.tensor([0.64, 0.16, 0.2]).view(3, 1, 1)
    things = [(category, 0.25, (0, 0, 8, 16)) for category in (0, 1)]
    scores = scores_after(Rescoring(0.5), *things, semantic=probabilities.log(), device=device)
    assert scores == pytest.approx([0.5 * 0.8, 0.5 * 0.4], abs=1e-3)


def test_padding_stays_padding():
    padding = [(0, 0.0, (0, 0, 8, 8))] * 2
    assert scores_after(Rescoring(0.2, True), *padding, semantic=torch.zeros(3, 16, 16)) == [0, 0]
