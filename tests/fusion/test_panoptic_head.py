import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import nms

from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.structures import Evidence
from tests.fusion.helpers import moved, smooth_noise

THINGS = 3


def dense_head(evidence, head):
    """The head as the papers write it, with a whole map for each channel. Boxes are integers.

    Returns a class map and a score map, which together tell all segments apart.
    """
    height, width = evidence.input_size
    x = F.interpolate(evidence.semantic_logits[None], scale_factor=4, mode="bilinear")
    x = x[0, :, :height, :width]
    s, i, boxes, kept = [], [], [], []
    covered = torch.zeros(THINGS, height, width, dtype=torch.bool)
    confident = (evidence.scores > head.score_thresh).nonzero()[:, 0]
    for row in confident[nms(evidence.boxes[confident], evidence.scores[confident], 0.5)]:
        x0, y0, x1, y1 = evidence.boxes[row].int().tolist()
        category, box, pasted = evidence.classes[row], *torch.zeros(2, height, width)
        box[y0:y1, x0:x1] = 1
        logits = evidence.mask_logits[row][None, None]
        pasted[y0:y1, x0:x1] = F.interpolate(logits, (y1 - y0, x1 - x0), mode="bilinear")
        mask = pasted > 0
        if mask.any() and (mask & covered[category]).sum() / mask.sum() <= 0.3:
            covered[category] |= mask
            s, i, boxes = [*s, x[category] * box], [*i, pasted], [*boxes, box.bool()]
            kept.append(row)
    unknown = x[:THINGS].amax(0) - (torch.stack(s).amax(0) if s else 0)
    winner = torch.stack([*x[THINGS:], *map(torch.add, s, i), unknown]).argmax(0)

    num_stuff = len(x) - THINGS
    classes = torch.where(winner < num_stuff, winner + THINGS, -1)
    scores = torch.zeros(height, width)
    for channel, (row, box) in enumerate(zip(kept, boxes, strict=True), num_stuff):
        region = (winner == channel) & box
        votes = x.argmax(0)[region].bincount(minlength=len(x))[THINGS:]
        if votes.max() >= region.sum() / 2:
            classes[region] = votes.argmax() + THINGS
        else:
            classes[region], scores[region] = evidence.classes[row], evidence.scores[row]
    for category in range(THINGS, len(x)):
        if (classes == category).sum() < head.min_stuff_area:
            classes[classes == category] = -1
    return classes.numpy(), scores.numpy()


def as_maps(image):
    positions = image.positions(image.ids)
    classes = np.array([-1, *(segment.category for segment in image.segments)])
    scores = np.array([0, *(segment.score or 0 for segment in image.segments)], dtype=np.float32)
    return classes[positions], scores[positions]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("level", [-3, 0, 3])
def test_it_gives_the_pixels_of_the_dense_head(merging_device, seed, level, monkeypatch):
    monkeypatch.setattr("panoptic_comp.ops.enlarged_logits._STRIP_ELEMENTS", 5000)
    monkeypatch.setattr("panoptic_comp.fusion.canvas._GROUP_PIXELS", 30000)
    torch.manual_seed(seed)
    count = [0, 1, 2, 25][min(seed, 3)]
    corners = torch.randint(0, 50, (count, 2))
    tensors = [
        torch.cat([corners, corners + torch.randint(4, 41, (count, 2))], 1).float(),
        torch.randint(THINGS, (count,)),
        torch.rand(count) / 2 + 0.5,
        4 * smooth_noise(count, 3, (28, 28)),
    ]
    semantic = 2 * smooth_noise(THINGS + 4, 5, (24, 32)) + level
    evidence = Evidence(*tensors, (90, 110), (90, 110), semantic, 4)
    head = PanopticHead(THINGS, min_stuff_area=600)
    actual = as_maps(head(moved(evidence, merging_device)))
    for ours, expected in zip(actual, dense_head(evidence, head), strict=True):
        assert np.array_equal(ours, expected)


def simple_evidence(boxes, classes, semantic, original_size=(32, 32)):
    """Full masks, falling scores, and the same semantic logits everywhere."""
    count = len(boxes)
    return Evidence(
        torch.tensor(boxes).float().view(-1, 4),
        torch.tensor(classes).long(),
        torch.linspace(0.9, 0.8, count),
        torch.full((count, 28, 28), 5.0),
        (32, 32),
        original_size,
        semantic and torch.tensor(semantic).float()[:, None, None].expand(-1, 8, 8),
        4,
    )


HEAD = PanopticHead(num_things=2, min_stuff_area=1)


@pytest.mark.parametrize(("classes", "survivors"), [([0, 0], [0]), ([0, 1], [0, 1])])
def test_only_masks_of_its_own_class_prune_a_mask(classes, survivors):
    evidence = simple_evidence([[0, 0, 20, 20], [12, 0, 28, 20]], classes, [2, 2, 1])
    assert [segment.category for segment in HEAD(evidence).segments] == survivors


def test_a_thing_that_no_detection_explains_is_void():
    image = HEAD(simple_evidence([[0, 0, 8, 8]], [0], [3, 0, 1]))
    assert (image.ids > 0).sum() == 64


def test_an_instance_gets_no_pixel_outside_its_box():
    image = HEAD(simple_evidence([[0, 0, 8, 8]], [0], [-1, -2, -3]))
    assert (image.ids > 0).sum() == 64


def test_an_instance_on_stuff_is_voted_into_it():
    image = HEAD(simple_evidence([[0, 0, 8, 8]], [0], [1, 0, 2]))
    assert [segment.category for segment in image.segments] == [2]
    assert image.ids.all()


@pytest.mark.parametrize(("least", "count"), [(64 * 64, 1), (64 * 64 + 1, 0)])
def test_the_least_stuff_area_counts_original_pixels(least, count):
    evidence = simple_evidence([], [], [0, 0, 1], original_size=(64, 64))
    assert len(PanopticHead(2, min_stuff_area=least)(evidence).segments) == count


def test_a_large_original_gets_its_box_in_the_right_place():
    image = HEAD(simple_evidence([[8, 16, 16, 32]], [0], [3, 0, 1], original_size=(3200, 2400)))
    rows, columns = image.ids.nonzero()
    assert image.ids.shape == (3200, 2400)
    corners = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert corners == pytest.approx([600, 1600, 1200, 3200], abs=1)


def test_without_stuff_classes_a_mask_decides_alone():
    evidence = simple_evidence([[0, 0, 28, 28]], [1], None)
    evidence.mask_logits[0, :, 14:] = -5
    assert (HEAD(evidence).ids > 0).sum() == 28 * 14
