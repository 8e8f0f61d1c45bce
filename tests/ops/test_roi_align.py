import pytest
import torch
from torchvision.ops import roi_align

from panoptic_comp.ops.roi_align import pyramid_roi_align

SCALES = (1 / 4, 1 / 8)


def make_pyramid():
    shapes = (24, 40), (12, 20)
    return [torch.randn(2, 3, *shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("sampling_ratio", [0, 1, 2])
def test_values_and_gradients_match_torchvision(sampling_ratio):
    corners = torch.rand(60, 2) * 200 - 30
    odd = [[5, 5, 5, 5], [3, 9, 3.1, 90], [0, 0, 160, 96], [-90, -90, -40, -40], [-99, 0, 400, 9]]
    boxes = torch.cat(
        [torch.cat([corners, corners + torch.rand(60, 2) * 120], 1), torch.tensor(odd)]
    )
    rois = torch.cat([torch.randint(2, (len(boxes), 1)), boxes], 1).double()
    levels, pyramid = torch.randint(2, (len(rois),)), make_pyramid()

    actual = pyramid_roi_align(pyramid, SCALES, rois, levels, 7, sampling_ratio)
    expected = torch.cat(
        [
            roi_align(pyramid[level], roi[None], 7, SCALES[level], sampling_ratio, aligned=True)
            for roi, level in zip(rois, levels, strict=True)
        ]
    )
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, pyramid, upstream),
        torch.autograd.grad(expected, pyramid, upstream),
    )


def test_no_rois_still_give_every_level_a_gradient():
    pyramid = make_pyramid()
    pooled = pyramid_roi_align(pyramid, SCALES, torch.zeros(0, 5), torch.zeros(0).long(), 7)
    pooled.sum().backward()
    assert pooled.shape == (0, 3, 7, 7)
    assert all(level.grad is not None for level in pyramid)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_the_kernel_matches_torchvision(kernel_device, sampling_ratio):
    boxes = [[0, 7.3, 2.1, 31.9, 20.4], [1, -9, 80, 30, 110], [1, 5, 5, 5, 5], [1, 140, 9, 160, 40]]
    rois, levels, pyramid = torch.tensor(boxes), torch.tensor([0, 1, 0, 1]), make_pyramid()
    expected = torch.cat(
        [
            roi_align(pyramid[level], roi[None].double(), 2, SCALES[level], sampling_ratio, True)
            for roi, level in zip(rois, levels, strict=True)
        ]
    )
    moved = [level.to(kernel_device, torch.float32) for level in pyramid]
    places = rois.to(kernel_device), levels.to(kernel_device)
    actual = pyramid_roi_align(moved, SCALES, *places, 2, sampling_ratio).cpu().double()
    upstream = torch.randn_like(expected)
    both = [(out, *torch.autograd.grad(out, pyramid, upstream)) for out in (actual, expected)]
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)
