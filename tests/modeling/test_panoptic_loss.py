import pytest
import torch
from detectron2.structures import Boxes, Instances

from panoptic_comp.data.masks import SegmentMasks
from panoptic_comp.modeling.meta_arch.panoptic_loss import (
    kept_count,
    panoptic_logits,
    panoptic_targets,
)
from panoptic_comp.modeling.targets import Targets
from tests.modeling.helpers import targets_of


def test_channels_are_stuff_then_instances_then_unknown():
    semantic = torch.tensor([[[[4.0, 4, 4]], [[1, 5, 6]], [[7, 8, 9]]]])  # two things, one stuff
    boxes, masks = torch.tensor([[[0.0, 0, 2, 1]] * 2]), torch.full((1, 2, 28, 28), 10.0)
    classes, is_real = torch.tensor([[0, 1]]), torch.tensor([[True, False]])
    logits = panoptic_logits(semantic, boxes, classes, masks, is_real, num_things=2)
    expected = [[7.0, 8, 9], [14, 14, 0], [-torch.inf] * 3, [0, 1, 6]]
    torch.testing.assert_close(logits[0, :, 0], torch.tensor(expected))


def test_dropped_instances_are_unknown_and_crowds_void_and_padding_are_ignored():
    #       kept, dropped, crowd, stuff, void, padding
    labels = torch.tensor([[[0, 1, 1, 3, -1, -1]]])
    masks = SegmentMasks(torch.tensor([[4, 2, 1, 3, 0]]), ids=torch.tensor([2, 4]))
    fields = {"gt_boxes": Boxes(torch.zeros(2, 4)), "gt_classes": torch.tensor([1, 0])}
    truth = Targets.from_instances([Instances((1, 5), gt_masks=masks, **fields)], "cpu", (1, 6))
    targets = panoptic_targets(labels, truth, torch.tensor([[1]]), 1, num_things=2, num_stuff=2)
    assert targets.tolist() == [[[2, 3, -1, 1, -1, -1]]]


@pytest.mark.parametrize(("count", "kept"), [(0, 0), (1, 1), (2, 1), (3, 2), (10, 7), (90, 63)])
def test_seven_tenths_of_the_instances_are_kept_and_at_least_one(count, kept):
    targets = targets_of([[0.0, 0, 9, 9]] * 2, [[0.0, 0, 9, 9]] * count)
    things = targets.choose([0, kept_count(count, 0.7)]).things
    assert len(things.unique()) == kept
    assert (targets.images[things] == 1).all()
