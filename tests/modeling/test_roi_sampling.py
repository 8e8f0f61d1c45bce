import torch
from detectron2.structures import Boxes, Instances

from panoptic_comp.modeling.roi_heads.classifier_sampling import ClassifierSampler
from panoptic_comp.modeling.rois import Proposals
from tests.modeling.helpers import targets_of

TRUE_BOXES = [[0, 0, 10, 10], [20, 0, 30, 10]]
NEAR_SECOND = [21, 0, 30, 10]


def sample(true_boxes=TRUE_BOXES, **settings):
    """Proposals: one good match, and 300 misses whose confidence falls as their x0 grows."""
    misses = [[x, 50, x + 10, 60] for x in range(300)]
    proposals = Instances(
        (100, 400),
        proposal_boxes=Boxes(torch.tensor([NEAR_SECOND, *misses]).float()),
        objectness_logits=-torch.arange(301.0),
    )[torch.randperm(301)]
    # The second image of the batch has other things, which must not matter.
    targets = targets_of(true_boxes, [[x, 50, x + 10, 60] for x in range(0, 90, 10)])
    rois = ClassifierSampler(**settings)(Proposals.from_instances([proposals] * 2), targets)
    boxes, things = (part[rois.regions[:, 0] == 0] for part in (rois.boxes, rois.things))
    return boxes[things >= 0].tolist(), things[things >= 0].tolist(), boxes[things < 0]


def test_foreground_is_the_ground_truth_repeated_with_four_times_the_background():
    foreground, matches, background = sample(repeats=3)
    assert sorted(matches) == [0, 0, 0, 1, 1, 1]
    assert foreground == [TRUE_BOXES[match] for match in matches]
    assert len(background.unique(dim=0)) == 24


def test_background_is_drawn_from_the_most_confident_misses():
    background = sample(repeats=1)[2]
    assert (background[:, 1] == 50).all()
    assert background[:, 0].max() < 3 * 8


def test_matched_proposals_join_the_foreground_when_asked():
    foreground, matches, background = sample(repeats=1, matched_proposals=True)
    assert (foreground[2], matches[2], len(background)) == (NEAR_SECOND, 1, 12)


def test_trimming_keeps_the_ratio_and_every_instance():
    _, matches, background = sample(repeats=4, max_rois=12)
    assert (sorted(matches), len(background)) == ([0, 1], 8)


def test_an_image_with_no_things_still_teaches_background():
    _, matches, background = sample(true_boxes=[], repeats=2)
    assert (matches, len(background)) == ([], 8)
