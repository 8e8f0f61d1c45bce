import copy

import pytest
import torch
from detectron2.layers import Conv2d, get_norm
from torch import nn

from panoptic_comp.modeling.fast_conv import FastConv2d, use_fast_convs


@pytest.mark.parametrize("norm", ["", "FrozenBN", "GN"])
@pytest.mark.parametrize(
    "geometry", [{}, {"stride": 2}, {"dilation": 2}, {"groups": 4}, {"padding": 0}], ids=str
)
def test_values_and_gradients_match_detectron2s_conv(device, norm, geometry):
    layers = {"bias": not norm, "norm": get_norm(norm, 128), "activation": nn.ReLU()}
    plain = Conv2d(128, 128, 3, **{"padding": 1, **geometry}, **layers).double().to(device)
    for buffer in plain.buffers():
        buffer.uniform_(0.5, 2)
    fast = copy.deepcopy(plain)
    use_fast_convs(fast)
    assert isinstance(fast, FastConv2d)
    assert fast.state_dict().keys() == plain.state_dict().keys()

    x = torch.randn(2, 128, 21, 26, dtype=torch.float64, device=device, requires_grad=True)

    def value_and_gradients(conv):
        y = conv(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])

    torch.testing.assert_close(value_and_gradients(fast), value_and_gradients(plain))
