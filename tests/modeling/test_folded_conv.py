import copy

import pytest
import torch
from detectron2.layers import Conv2d, get_norm
from torch import nn

from panoptic_comp.modeling.backbone.folded_conv import FoldedConv2d, fold_frozen_norms


def plain_and_folded(device="cpu", **geometry):
    layers = {"bias": False, "norm": get_norm("FrozenBN", 8), "activation": nn.ReLU()}
    plain = (
        nn.Sequential(Conv2d(8, 8, 3, **{"padding": 1, **geometry}, **layers)).double().to(device)
    )
    for buffer in plain.buffers():
        buffer.uniform_(0.5, 2)
    folded = copy.deepcopy(plain)
    fold_frozen_norms(folded)
    assert isinstance(folded[0], FoldedConv2d)
    return plain, folded, torch.randn(2, 8, 9, 11, dtype=torch.float64, device=device)


@pytest.mark.parametrize("geometry", [{}, {"stride": 2}, {"dilation": 2}, {"groups": 4}], ids=str)
def test_values_and_gradients_match_detectron2s_conv(device, geometry):
    plain, folded, x = plain_and_folded(device, **geometry)
    assert folded.state_dict().keys() == plain.state_dict().keys()

    def value_and_gradients(conv):
        y = conv(x.requires_grad_())
        return y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])

    torch.testing.assert_close(value_and_gradients(folded), value_and_gradients(plain))


@torch.no_grad()
@pytest.mark.parametrize("changed", ["0.weight", "0.norm.running_mean"])
def test_the_folded_weights_follow_the_parameters(changed):
    plain, folded, x = plain_and_folded()
    folded(x)
    plain.state_dict()[changed].mul_(2)
    folded.load_state_dict(plain.state_dict())
    torch.testing.assert_close(folded(x), plain(x))
