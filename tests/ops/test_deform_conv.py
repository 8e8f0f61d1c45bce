import pytest
import torch
from torchvision.ops import deform_conv2d

from panoptic_comp.ops.deform_conv import deform_conv


@pytest.mark.parametrize("spread", [0, 3, 40], ids=["at rest", "nearby", "off the map"])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [((9, 12), 1, 1), ((9, 12), 2, 1), ((8, 7), 1, 2), ((1, 2), 1, 1)],
)
@pytest.mark.parametrize("groups", [1, 2])
def test_values_and_gradients_match_torchvision(
    device, spread, size, stride, dilation, groups, monkeypatch
):
    monkeypatch.setattr("panoptic_comp.ops.deform_conv._CHUNK_ELEMENTS", 5000)
    out_size = [(length - 1) // stride + 1 for length in size]
    inputs = (
        torch.randn(3, 5 * groups, *size),
        spread * torch.randn(3, 18, *out_size),
        torch.randn(4, 5, 3, 3),
    )
    theirs = [part.double().requires_grad_() for part in inputs]
    ours = [part.detach().to(device).requires_grad_() for part in theirs]
    expected = deform_conv2d(*theirs, stride=stride, padding=dilation, dilation=dilation)
    actual = deform_conv(*ours, stride=stride, padding=dilation, dilation=dilation)
    torch.testing.assert_close(actual.cpu(), expected)
    with torch.no_grad():
        torch.testing.assert_close(deform_conv(*ours, stride, dilation, dilation).cpu(), expected)

    upstream = torch.randn_like(expected)
    expected.backward(upstream)
    actual.backward(upstream.to(device))
    for our, their in zip(ours, theirs, strict=True):
        torch.testing.assert_close(our.grad.cpu(), their.grad)


def test_mixed_precision_keeps_positions_exact_on_a_wide_map(device):
    # bf16 cannot count past 256.
    x, weight = torch.randn(1, 8, 4, 700).bfloat16(), torch.randn(4, 8, 3, 3) / 8
    offset = torch.randn(1, 18, 4, 700).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        actual = deform_conv(x.to(device), offset.to(device), weight.to(device))
    expected = deform_conv2d(x.float(), offset.float(), weight, padding=1)
    torch.testing.assert_close(actual.cpu(), expected, atol=0.03, rtol=0)
