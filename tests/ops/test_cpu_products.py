import pytest
import torch
from torch import nn

from panoptic_comp.ops.cpu_products import fast_cpu_products


@pytest.mark.parametrize("rows", [(3, 101), (303,)])
def test_a_large_dense_layer_becomes_a_conv_with_the_same_values_and_gradients(rows):
    layer, x = nn.Linear(1024, 512), torch.randn(*rows, 1024, requires_grad=True)
    with fast_cpu_products(x), torch.profiler.profile() as profile:
        actual = layer(x)
    assert "aten::conv2d" in {event.name for event in profile.events()}
    both = [(y, *torch.autograd.grad(y.sin().sum(), (x, layer.weight))) for y in (actual, layer(x))]
    torch.testing.assert_close(*both, atol=1e-3, rtol=1e-4)


def test_long_attention_goes_head_by_head_unless_it_is_masked():
    parts, attend = torch.randn(3, 2, 3, 300, 16), nn.functional.scaled_dot_product_attention
    for options in ({"attn_mask": None, "dropout_p": 0.0}, {"is_causal": True}):
        with fast_cpu_products(parts), torch.profiler.profile() as profile:
            actual = attend(*parts, **options)
        assert ("aten::softmax" in {e.name for e in profile.events()}) == ("attn_mask" in options)
        torch.testing.assert_close(actual, attend(*parts, **options))
