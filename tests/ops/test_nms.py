import pytest
import torch
from torchvision.ops import batched_nms

from panoptic_comp.ops import backends
from panoptic_comp.ops.nms import nms, survivors


def check_against_torchvision(device, count, limit):
    corners = torch.rand(2, count, 2) * 60
    boxes = torch.cat([corners, corners + 10 + torch.rand(2, count, 2) * 30], 2)
    scores, groups = torch.rand(2, count), torch.randint(3, (count,))
    scores[1, ::2] = -torch.inf
    actual = nms(boxes.to(device), scores.to(device), groups.to(device), 0.4, limit)
    for kept, own_boxes, own_scores in zip(actual.tolist(), boxes, scores, strict=True):
        expected = batched_nms(own_boxes, own_scores, groups, 0.4)
        expected = expected[own_scores[expected] >= 0].tolist()
        assert kept == (expected + [-1] * limit)[:limit]


@pytest.mark.parametrize(("count", "limit"), [(1, 3), (300, 20), (300, 400)])
def test_it_keeps_what_torchvision_keeps(count, limit):
    check_against_torchvision("cpu", count, limit)


@pytest.mark.parametrize(("count", "limit"), [(1, 3), (300, 20), (300, 400)])
def test_the_kernel_keeps_what_torchvision_keeps(kernel_device, count, limit):
    check_against_torchvision(kernel_device, count, limit)


def test_the_kernel_follows_a_long_chain_of_suppressions(kernel_device):
    left = torch.arange(80.0, device=kernel_device)
    boxes = torch.stack([left, 0 * left, left + 4, 0 * left + 1], 1)
    kept = nms(boxes[None], -left[None], 0 * left.long(), 0.5, 40)
    assert kept[0].tolist() == list(range(0, 80, 2))


@pytest.mark.parametrize("is_on_host", [True, False])
def test_a_suppressed_candidate_suppresses_nothing(monkeypatch, is_on_host):
    monkeypatch.setattr(backends, "is_on_host", lambda _: is_on_host)
    neighbours = (torch.arange(9)[:, None] - torch.arange(9)).abs() <= 1
    assert survivors(neighbours[None])[0].tolist() == [n % 2 == 0 for n in range(9)]
