import numpy as np
import pytest
import torch
import torch.nn.functional as F

from panoptic_comp.ops.enlarged_logits import highest_logits
from panoptic_comp.ops.resample import centres


def check_against_all_the_logits(kind, channels, cells, size):
    # They are smooth, so most channels lose in most strips. The last ties with the first.
    logits = 5 * F.interpolate(torch.randn(1, channels, 4, 3), cells, mode="bicubic")[0]
    logits[0] += 5
    logits[-1] = logits[0]
    dense = F.interpolate(logits[None].double(), size, mode="bilinear")[0]
    ys, xs = (centres(0, new, logits) * old / new for old, new in zip(cells, size, strict=True))
    for with_probabilities in (False, True):
        found = highest_logits(kind(logits), kind(ys), kind(xs), with_probabilities)
        values, winners = (torch.as_tensor(part).cpu() for part in found[:2])
        assert (values - dense.amax(0)).abs().max() < 1e-4
        assert (dense.gather(0, winners[None].long()) - dense.amax(0)).abs().max() < 1e-4
        assert winners.max() < channels - 1
    probabilities = torch.as_tensor(found.probabilities).cpu()
    assert (probabilities - dense.softmax(0).amax(0)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("cells", "size"), [((40, 60), (160, 401)), ((40, 60), (7, 9)), ((1, 1), (30, 20))]
)
def test_they_are_those_of_all_the_enlarged_logits(cells, size):
    check_against_all_the_logits(torch.Tensor.numpy, 130, cells, size)


def test_the_kernel_finds_them_too(kernel_device):
    check_against_all_the_logits(lambda x: x.to(kernel_device), 6, (5, 7), (13, 22))


def test_a_channel_that_wins_only_between_cells_is_found():
    logits = np.float32([[[10, 0]], [[0, 10]], [[6, 6]]])
    found = highest_logits(logits, np.float32([0.5]), np.float32([0.5, 1, 1.5]))
    assert found.channels.tolist() == [[0, 2, 1]]
