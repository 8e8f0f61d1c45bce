import pytest
import torch
import torch.nn.functional as F

from panoptic_comp.ops.winograd import winograd_conv


@pytest.mark.parametrize(
    ("batch", "height", "width"), [(1, 1, 1), (2, 8, 12), (25, 14, 14), (2, 23, 301), (1, 5, 700)]
)
def test_values_and_gradients_match_a_plain_conv(batch, height, width):
    shapes = (batch, 3, height, width), (5, 3, 3, 3), (5,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    actual, expected = winograd_conv(*inputs), F.conv2d(*inputs, padding=1)
    torch.testing.assert_close(actual, expected)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, upstream) for y in (actual, expected))
    )


def test_single_precision_is_enough_at_full_width():
    x, weight = torch.randn(1, 256, 20, 20), torch.randn(256, 256, 3, 3) / 48
    expected = F.conv2d(x.double(), weight.double(), padding=1)
    torch.testing.assert_close(winograd_conv(x, weight).double(), expected, atol=2e-4, rtol=0)
