import numpy as np
import pytest
import torch
from PIL import Image

from panoptic_comp.inference.torch_backend import resize_as_pillow


@pytest.mark.parametrize("size", [(171, 128), (53, 41), (160, 120)])
def test_a_gpus_resize_gives_pillows_pixels_but_for_rare_ties(device, size):
    photo = np.random.default_rng(0).integers(0, 256, (120, 160, 3), dtype=np.uint8)
    expected = np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BILINEAR))
    actual = resize_as_pillow(torch.from_numpy(photo).permute(2, 0, 1).to(device), *size[::-1])
    error = np.abs(actual.permute(1, 2, 0).cpu().numpy().astype(int) - expected)
    assert error.max() <= 1
    assert error.mean() < 0.01
