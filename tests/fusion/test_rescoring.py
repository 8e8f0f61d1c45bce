import pytest
import torch

from panoptic_comp.fusion.rescoring import Rescoring
from panoptic_comp.structures import Evidence
from tests.fusion.helpers import rectangle

BOX = [0, 0, 64, 64]


def evidence(*things, semantic=None, device="cpu"):
    """From (class, score, rectangle of 16x16 cells) for each thing. All have the same box."""
    masks = [torch.from_numpy(rectangle(*cells, size=(16, 16))) for *_, cells in things]
    tensors = [
        torch.tensor([BOX] * len(things)).float().view(-1, 4),
        torch.tensor([thing[0] for thing in things], dtype=torch.int64),
        torch.tensor([thing[1] for thing in things]),
        torch.stack(masks) * 20.0 - 10 if things else torch.zeros(0, 16, 16),
        torch.zeros(3, 16, 16) if semantic is None else semantic,
    ]
    return Evidence(*(tensor.to(device) for tensor in tensors), 4, (64, 64), (64, 64))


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
    both = evidence((category, 0.5, cells), (0, 0.75, (0, 0, 8, 16)), device=device)
    assert Rescoring(mask_nms=True)(both).scores.tolist() == [0.75, 0.5][: 1 + is_kept]


def test_a_mask_around_a_better_one_is_dropped_and_then_suppresses_nothing():
    things = (0, 0.75, (0, 0, 3, 16)), (0, 0.5, (0, 0, 16, 16)), (0, 0.25, (8, 0, 16, 16))
    assert Rescoring(mask_nms=True)(evidence(*things)).scores.tolist() == [0.75, 0.25]


def test_the_semantic_head_is_asked_only_inside_the_mask(device):
    probabilities = torch.tensor([0.01, 0.9, 0.09]).view(3, 1, 1).repeat(1, 16, 16)
    probabilities[:, :, :8] = torch.tensor([0.64, 0.16, 0.2]).view(3, 1, 1)
    things = [(category, 0.25, (0, 0, 8, 16)) for category in (0, 1)]
    rescored = Rescoring(0.5)(evidence(*things, semantic=probabilities.log(), device=device))
    assert rescored.scores.tolist() == pytest.approx([0.5 * 0.8, 0.5 * 0.4], abs=1e-3)


def test_no_detections_stay_none():
    assert len(Rescoring(0.2, True)(evidence()).scores) == 0
