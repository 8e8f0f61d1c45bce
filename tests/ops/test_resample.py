import pytest
import torch
import torch.nn.functional as F
from detectron2.layers.mask_ops import paste_masks_in_image

from panoptic_comp.ops.resample import centres, inside, paste, resample

either_kind = pytest.mark.parametrize(
    "kind", [torch.clone, torch.Tensor.numpy], ids=["torch", "np"]
)


@either_kind
def test_resampling_any_rows_matches_interpolate(kind):
    maps = torch.randn(3, 5, 7)
    expected = F.interpolate(maps[None], (17, 23), mode="bilinear")[0]
    maps = kind(maps)
    actual = resample(maps, centres(9, 17, maps) * 5 / 17, centres(0, 23, maps) * 7 / 23)
    torch.testing.assert_close(torch.as_tensor(actual), expected[:, 9:])


@either_kind
def test_a_pasted_mask_fills_its_box_and_is_zero_outside(kind):
    masks, boxes = torch.randn(1, 4, 4), kind(torch.tensor([[2.0, 3, 11, 9]]))
    expected = torch.zeros(1, 10, 12)
    expected[:, 3:9, 2:11] = F.interpolate(masks[None], (6, 9), mode="bilinear")[0]
    pixels = centres(0, 10, boxes), centres(0, 12, boxes)
    torch.testing.assert_close(torch.as_tensor(paste(kind(masks), boxes, *pixels)), expected)
    assert torch.equal(torch.as_tensor(inside(boxes, *pixels)), expected != 0)


@either_kind
def test_a_fading_mask_has_detectron2s_pixels(kind):
    masks, corners = torch.rand(9, 7, 7), torch.rand(9, 2) * 30 - 5
    boxes = torch.cat([corners, corners + 3 + torch.rand(9, 2) * 40], 1)
    pixels = centres(0, 50, kind(boxes)), centres(0, 60, kind(boxes))
    actual = paste(kind(masks), kind(boxes), *pixels, fades=True) >= 0.5
    assert torch.equal(torch.as_tensor(actual), paste_masks_in_image(masks, boxes, (50, 60)))
