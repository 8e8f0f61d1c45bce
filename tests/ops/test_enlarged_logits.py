import pytest
import torch
import torch.nn.functional as F

from panoptic_comp.ops.enlarged_logits import highest_logits, highest_probabilities
from panoptic_comp.ops.resample import centres, resample


@pytest.mark.parametrize(
    ("cells", "size"),
    [((40, 60), (160, 240)), ((40, 60), (333, 701)), ((40, 60), (7, 9)), ((1, 1), (30, 20))],
)
def test_they_are_those_of_all_the_enlarged_logits(device, cells, size):
    # Smooth, so that most channels lose in most strips; and the last ties with the first.
    logits = F.interpolate(torch.randn(1, 130, 4, 3), cells, mode="bicubic")[0].to(device)
    logits[0] += 1
    logits[-1] = logits[0]
    ys, xs = (centres(0, new, device) * old / new for old, new in zip(cells, size, strict=True))
    dense = resample(logits, ys, xs)
    values, channels = highest_logits(logits, ys, xs)
    assert values.equal(dense.amax(0))
    assert channels.equal(dense.argmax(0))
    torch.testing.assert_close(highest_probabilities(logits, ys, xs), dense.softmax(0).amax(0))


def test_a_channel_that_wins_only_between_cells_is_found():
    logits = torch.tensor([[[10.0, 0]], [[0, 10]], [[6, 6]]])
    channels = highest_logits(logits, torch.tensor([0.5]), torch.tensor([0.5, 1, 1.5]))[1]
    assert channels.tolist() == [[0, 2, 1]]
