import pytest
import torch
from detectron2.structures import Instances

from panoptic_comp.data.masks import SegmentMasks
from panoptic_comp.modeling.meta_arch.panoptic_loss import (
    panoptic_logits,
    panoptic_targets,
    sample_kept,
)


def test_channels_are_stuff_then_instances_then_unknown():
    semantic = torch.tensor([[[4.0, 4, 4]], [[1, 5, 6]], [[7, 8, 9]]])  # two things, one stuff
    boxes, masks = torch.tensor([[0.0, 0, 2, 1]]), torch.full((1, 28, 28), 10.0)
    logits = panoptic_logits(semantic, boxes, torch.tensor([0]), masks, num_things=2)
    torch.testing.assert_close(logits[:, 0], torch.tensor([[7.0, 8, 9], [14, 14, 0], [0, 1, 6]]))


def test_dropped_instances_are_unknown_and_crowds_void_and_padding_are_ignored():
    #       kept, dropped, crowd, stuff, void, padding
    labels = torch.tensor([[0, 1, 1, 3, -1, -1]])
    masks = SegmentMasks(torch.tensor([[4, 2, 1, 3, 0]]), ids=torch.tensor([2, 4]))
    truth, kept = Instances((1, 5), gt_masks=masks), torch.tensor([1])
    targets = panoptic_targets(labels, truth, kept, stride=1, num_things=2, num_stuff=2)
    assert targets.tolist() == [[2, 3, -1, 1, -1, -1]]


@pytest.mark.parametrize(("count", "kept"), [(0, 0), (1, 1), (2, 1), (3, 2), (10, 7), (90, 63)])
def test_seven_tenths_of_the_instances_are_kept_and_at_least_one(count, kept):
    assert len(sample_kept(count, 0.7, "cpu").unique()) == kept
