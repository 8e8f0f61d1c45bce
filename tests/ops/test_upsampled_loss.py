import pytest
import torch
import torch.nn.functional as F

from panoptic_comp.ops.upsampled_loss import upsampled_cross_entropy


@pytest.mark.parametrize(("stride", "ignore_value"), [(2, -1), (4, 255), (8, -1)])
def test_value_and_gradient_match_the_loss_of_enlarged_logits(stride, ignore_value, monkeypatch):
    monkeypatch.setattr("panoptic_comp.ops.upsampled_loss._BAND_ELEMENTS", 2000)
    logits = torch.randn(3, 5, 7, 9, dtype=torch.float64, requires_grad=True)
    targets = torch.randint(6, (3, 7 * stride, 9 * stride))
    targets[targets == 5] = targets[1] = ignore_value
    enlarged = F.interpolate(logits, scale_factor=stride, mode="bilinear")
    expected = F.cross_entropy(enlarged, targets, ignore_index=ignore_value, reduction="sum")
    actual = upsampled_cross_entropy(logits, targets, ignore_value)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * y, logits) for y in (actual, expected)))


def test_the_kernel_gives_that_value_and_gradient_too(kernel_device):
    logits = torch.randn(2, 5, 2, 3, requires_grad=True)
    targets = torch.randint(-1, 5, (2, 4, 6))
    enlarged = F.interpolate(logits, scale_factor=2, mode="bilinear")
    expected = F.cross_entropy(enlarged, targets, ignore_index=-1, reduction="sum")
    actual = upsampled_cross_entropy(logits.to(kernel_device), targets.to(kernel_device), -1).cpu()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * y, logits) for y in (actual, expected)))
