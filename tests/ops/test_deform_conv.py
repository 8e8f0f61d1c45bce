import pytest
import torch
from torchvision.ops import deform_conv2d

from panoptic_comp.ops.deform_conv import deform_conv

GEOMETRIES = [((9, 12), 1, 1), ((9, 12), 2, 1), ((8, 7), 1, 2), ((1, 2), 1, 1)]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def make_inputs(spread, size, stride, groups, channels=5):
    out_size = [(length - 1) // stride + 1 for length in size]
    x, weight = torch.randn(2, channels * groups, *size), torch.randn(4, channels, 3, 3)
    return x, spread * torch.randn(2, 18, *out_size), weight


def value_and_gradients(conv, inputs, device, dtype, **options):
    inputs = [part.to(device, dtype).requires_grad_() for part in inputs]
    out = conv(*inputs, **options)
    upstream = torch.arange(out.numel()).sin().view(out.shape).to(out)
    return [part.cpu().double() for part in (out, *torch.autograd.grad(out, inputs, upstream))]


@pytest.mark.parametrize("spread", [0, 3, 40], ids=["at rest", "nearby", "off the map"])
@pytest.mark.parametrize(("size", "stride", "dilation"), GEOMETRIES)
@pytest.mark.parametrize("groups", [1, 2])
def test_values_and_gradients_match_torchvision(
    device, spread, size, stride, dilation, groups, monkeypatch
):
    monkeypatch.setattr("panoptic_comp.ops.deform_conv._CHUNK_ELEMENTS", 5000)
    inputs = make_inputs(spread, size, stride, groups)
    geometry = {"stride": stride, "padding": dilation, "dilation": dilation}
    dtype = torch.float32 if device == "cuda" else torch.float64  # the kernel takes no doubles
    expected = value_and_gradients(deform_conv2d, inputs, "cpu", torch.float64, **geometry)
    tolerance = {"atol": 1e-4, "rtol": 1e-4} if device == "cuda" else {}
    actual = value_and_gradients(deform_conv, inputs, device, dtype, **geometry)
    torch.testing.assert_close(actual, expected, **tolerance)
    with torch.no_grad():
        out = deform_conv(*(part.to(device, dtype) for part in inputs), **geometry)
    torch.testing.assert_close(out.cpu().double(), expected[0], **tolerance)


@pytest.mark.parametrize(
    ("spread", "size", "stride", "dilation", "groups", "channels"),
    [(0, (9, 12), 1, 1, 1, 5), (3, (9, 12), 2, 1, 2, 5), (2, (2, 2), 1, 2, 1, 260)],
)
def test_the_kernel_matches_torchvision(
    kernel_device, spread, size, stride, dilation, groups, channels
):
    inputs = make_inputs(spread, size, stride, groups, channels)
    geometry = {"stride": stride, "padding": dilation, "dilation": dilation}
    expected = value_and_gradients(deform_conv2d, inputs, "cpu", torch.float64, **geometry)
    actual = value_and_gradients(deform_conv, inputs, kernel_device, torch.float32, **geometry)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_at_rest_the_offsets_gradient_is_the_slope_toward_the_next_pixel():
    x, offset, weight = (part.double() for part in make_inputs(0, (4, 5), 1, 1))
    offset.requires_grad_()
    (gradient,) = torch.autograd.grad(deform_conv(x, offset, weight).sum(), offset)
    for channel in range(18):
        moved = offset.detach().clone()
        moved[:, channel] += 0.25
        change = deform_conv2d(x, moved, weight, padding=1) - torch.conv2d(x, weight, padding=1)
        torch.testing.assert_close(gradient[:, channel], change.sum(1) / 0.25)


@needs_gpu
@pytest.mark.parametrize("spread", [0, 3])
def test_the_kernel_matches_detectron2s_op_but_for_the_kink_before_the_map(spread):
    inputs = make_inputs(spread, (9, 12), 1, 2)
    ours, theirs = (
        value_and_gradients(deform_conv, inputs, "cuda", torch.float32, use_triton=use_triton)
        for use_triton in (True, False)
    )
    if not spread:
        # The taps of the first row and column lie at -1, where either slope is a valid gradient.
        for gradients in (ours, theirs):
            gradients[2][:, :6, 0] = gradients[2][:, [0, 1, 6, 7, 12, 13], :, 0] = 0
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize("use_triton", [True, False])
def test_a_batch_with_over_two_billion_samples_gives_each_images_result(use_triton):
    if torch.cuda.get_device_properties(0).total_memory < 32e9:
        pytest.skip("needs 32 GB on the GPU")
    shapes = (16, 256, 200, 336), (16, 18, 200, 336), (8, 256, 3, 3)
    x, offset, weight = (torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes)

    def of_last_image(rows):
        out = deform_conv(x[rows], offset[rows], weight, use_triton=use_triton)[-1]
        return [out, *(part[-1] for part in torch.autograd.grad(out.sum(), (x, offset)))]

    everything, alone = of_last_image(slice(None)), of_last_image(slice(15, None))
    torch.testing.assert_close(everything, alone, atol=1e-2, rtol=1e-3)


def test_mixed_precision_keeps_positions_exact_on_a_wide_map(device):
    # bf16 cannot count past 256.
    x, weight = torch.randn(1, 8, 4, 700).bfloat16(), torch.randn(4, 8, 3, 3) / 8
    offset = torch.randn(1, 18, 4, 700).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        actual = deform_conv(x.to(device), offset.to(device), weight.to(device))
    expected = deform_conv2d(x.float(), offset.float(), weight, padding=1)
    torch.testing.assert_close(actual.cpu().float(), expected, atol=0.03, rtol=0)
