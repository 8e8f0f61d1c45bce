from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.modeling.meta_arch.augmentation import MultiScaleFlip
from panoptic_comp.runs.configs import read_config
from panoptic_comp.structures import Evidence
from tests.fusion.helpers import random_evidence


def colour_network(batch):
    """Red is a thing, green and blue are stuff. It pads to 32 pixels, as real backbones do."""
    (inputs,) = batch
    image = inputs["image"].float() / 255 - 0.5
    size = tuple(image.shape[1:])
    ys, xs = (image[0] > 0).nonzero().T
    x0, y0, x1, y1 = box = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    mask = 16 * F.adaptive_avg_pool2d(image[:1, y0:y1, x0:x1], 28)
    semantic = 8 * F.avg_pool2d(F.pad(image, (0, -size[1] % 32, 0, -size[0] % 32), "replicate"), 4)
    things = box[None].float(), torch.tensor([0]), torch.tensor([0.9]), mask
    return [Evidence(*things, size, (inputs["height"], inputs["width"]), semantic, 4)]


@pytest.mark.parametrize(
    ("sides", "flip"), [([100], True), ([150], False), ([70, 100, 170], True)], ids=str
)
def test_flipped_and_rescaled_views_land_on_the_right_pixels(sides, flip):
    classes = torch.full((100, 135), 1)
    classes[:, 96:] = classes[80:] = 2
    classes[16:64, 12:28] = classes[48:64, 12:60] = 0  # an L
    inputs = {"image": 255 * F.one_hot(classes).permute(2, 0, 1), "height": 100, "width": 135}
    evidence = MultiScaleFlip(sides, 1000, flip).evidence(colour_network, inputs)
    assert evidence.scores.tolist() == pytest.approx([0.9])
    assert evidence.boxes_at((100, 135))[0].tolist() == pytest.approx([12, 16, 60, 64], abs=1)

    image = Calibration(["L"]).merger(min_stuff_area=1)(evidence)
    assert [segment.category for segment in image.segments] == [0, 1, 2]
    # A shift of one pixel would put 200 in the wrong class.
    assert (torch.from_numpy(image.ids) - 1 != classes).sum() < 80


def test_a_refiners_loose_nms_does_not_split_a_small_things_votes():
    image = torch.zeros(3, 64, 64)
    lefts = iter([20.0, 64 - 20 - 25])  # The mirrored view puts it 5 pixels off, for IoU 0.6.

    def network(_):
        left = next(lefts)
        thing = torch.tensor([[left, 20, left + 20, 40]]), torch.tensor([0]), torch.tensor([0.6])
        return [Evidence(*thing, torch.ones(1, 28, 28), (64, 64), (64, 64))]

    cfg = read_config("coco/recommended_R50.yaml", ["TEST.AUG.MIN_SIZES", (64,)])
    pooled = MultiScaleFlip.from_config(cfg).evidence(network, {"image": image})
    assert pooled.scores.tolist() == pytest.approx([0.6])


def test_one_unflipped_view_changes_nothing():
    evidence = random_evidence(20, 5)
    inputs = {"image": torch.zeros(3, 90, 110)}
    result = MultiScaleFlip([90], 200, flip=False).evidence(lambda _: [replace(evidence)], inputs)
    torch.testing.assert_close(vars(result), vars(evidence), rtol=0, atol=0)
