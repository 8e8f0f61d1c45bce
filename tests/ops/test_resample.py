import torch
import torch.nn.functional as F

from panoptic_comp.ops.resample import centres, inside, paste, resample


def test_resampling_any_rows_matches_interpolate():
    maps = torch.randn(3, 5, 7)
    expected = F.interpolate(maps[None], (17, 23), mode="bilinear")[0]
    actual = resample(maps, centres(9, 17, "cpu") * 5 / 17, centres(0, 23, "cpu") * 7 / 23)
    torch.testing.assert_close(actual, expected[:, 9:])


def test_a_pasted_mask_fills_its_box_and_is_zero_outside():
    masks, boxes = torch.randn(1, 4, 4), torch.tensor([[2.0, 3, 11, 9]])
    expected = torch.zeros(1, 10, 12)
    expected[:, 3:9, 2:11] = F.interpolate(masks[None], (6, 9), mode="bilinear")[0]
    torch.testing.assert_close(paste(masks, boxes, 10, 12), expected)
    assert torch.equal(inside(boxes, 10, 12), expected != 0)
