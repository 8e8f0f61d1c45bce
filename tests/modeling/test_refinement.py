import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torchvision.ops import roi_align

from panoptic_comp import UserError
from panoptic_comp.data.masks import SegmentMasks
from panoptic_comp.modeling.backbone.timm import TOKENS, FPNWithTokens
from panoptic_comp.modeling.refinement.losses import neighbourhood, refiner_losses
from panoptic_comp.modeling.refinement.probe import LinearProbe
from panoptic_comp.modeling.refinement.refiner import Redrawn, Refiner, View
from panoptic_comp.modeling.refinement.windows import cropped_to_masks, grid_of, read_maps
from panoptic_comp.modeling.rois import Detections
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.resample import centres, paste
from tests.helpers import RECOMMENDED, REFINED
from tests.modeling.helpers import PROBED, model_and_batch, targets_of

SIZES = torch.tensor([[64.0, 64]])
NO_LABELS = torch.full((1, 64, 64), -1)


@pytest.fixture
def refiner():
    return Refiner({"p2": ShapeSpec(channels=8, stride=4), "p3": ShapeSpec(channels=8, stride=8)})


def blank_view():
    pyramid = [torch.zeros(1, 8, 16, 16), torch.zeros(1, 8, 8, 8)]
    return View(torch.zeros(1, 3, 64, 64), pyramid, None)


def filled_boxes(refiner, view, boxes, scores, classes=None):
    """Candidates whose masks fill their boxes."""
    scores = torch.tensor([scores])
    classes = torch.tensor([classes or [0] * len(boxes)])
    found = Detections(torch.tensor([boxes]).float(), classes, scores)
    return refiner.describe(view, found, torch.full((1, len(boxes), 28, 28), 3.0), scores)


def pixels(logits, boxes):
    steps = centres(0, 64, boxes)
    return paste(logits.sigmoid(), boxes, steps, steps, fades=True) >= 0.5


def rectangle(x0, y0, x1, y1):
    mask = torch.zeros(64, 64, dtype=torch.bool)
    mask[y0:y1, x0:x1] = True
    return mask


def test_maps_are_read_as_by_roi_align_and_never_from_the_next_map():
    maps = torch.randn(3, 2, 8, 12)
    windows = torch.tensor([[3.0, 2, 40, 30], [-3, -3, 51, 35], [10, 20, 20, 34]])
    indices = torch.tensor([2, 1, 0])
    expected = roi_align(maps, torch.cat([indices[:, None], windows], 1), 6, 0.25, 1, True)
    actual = read_maps(maps, 4, indices, grid_of(windows, 6))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_a_box_shrinks_to_its_mask_and_to_the_image_and_keeps_the_pixels():
    logits = torch.full((2, 56, 56), -5.0)
    logits[0, 10:20, 6:14] = logits[0, 10:20, 30:] = 5  # in two pieces, one past the image's edge
    logits[1, :, 46:] = 5  # wholly outside the image
    windows = torch.tensor([[20.0, 4, 76, 60]] * 2)
    boxes, cropped = cropped_to_masks(logits, windows, SIZES.repeat(2, 1))
    assert boxes.tolist() == [[25.5, 13.5, 64, 24.5], [20, 4, 64, 60]]
    first, empty = pixels(cropped, boxes)
    assert first.equal(rectangle(26, 14, 34, 24) | rectangle(50, 14, 64, 24))
    assert not empty.any()


@torch.no_grad()
def test_an_untrained_refiner_keeps_the_first_pass(refiner):
    view = blank_view()
    candidates = filled_boxes(refiner, view, [[8, 8, 40, 30], [0, 0, 0, 0]], [0.8, 0.0])
    found, logits = refiner(view, candidates, SIZES)
    assert found.scores[0].tolist() == [pytest.approx(0.8, abs=0.01), 0]
    assert pixels(logits[0], found.boxes[0])[0].equal(rectangle(8, 8, 40, 30))


def test_it_learns_to_give_up_what_a_neighbour_hides_and_to_reach_past_its_box(refiner):
    """The image is blank, so only the neighbour's mask can say where the thing is split."""
    view, optimizer = blank_view(), torch.optim.Adam(refiner.parameters(), 0.002)

    def scene(left):
        pole = [left, 4, left + 8, 60]
        bench = rectangle(8, 20, 60, 44) & ~rectangle(*pole)
        targets = targets_of(([[8, 20, 60, 44], pole], torch.stack([bench, rectangle(*pole)])))
        return filled_boxes(refiner, view, [[8, 20, 56, 44], pole], [0.6, 0.9]), targets, bench

    for step in range(120):
        candidates, targets, _ = scene([14, 20, 34, 42][step % 4])
        optimizer.zero_grad()
        sum(refiner_losses(refiner, view, candidates, targets, NO_LABELS).values()).backward()
        optimizer.step()
    candidates, _, bench = scene(27)
    found, logits = refiner(view, candidates, SIZES)
    drawn = pixels(logits[0], found.boxes[0])[0]
    assert (drawn & bench).sum() / (drawn | bench).sum() > 0.9
    assert drawn[32, 58] and not drawn[32, 31]
    assert found.scores[0, 0] > 0.8


@pytest.mark.parametrize(
    "box, own_class, has_class_channels, direction",
    [
        ([8, 8, 32, 32], 1, True, 1),
        ([8, 8, 32, 32], 0, True, -1),  # the wrong class
        ([8, 8, 16, 32], 1, True, -1),  # a third of the thing
        ([40, 8, 60, 28], 1, True, -1),  # the background
        ([0, 40, 32, 60], 1, True, -1),  # eight things in a row, which are no crowd
        ([40, 40, 60, 60], 1, True, 0),  # a crowd of its class
        ([40, 40, 60, 60], 1, False, 0),
        ([40, 40, 60, 60], 0, True, -1),
    ],
)
def test_a_score_learns_what_pq_would_count(refiner, box, own_class, has_class_channels, direction):
    boxes = [[8, 8, 32, 32], *([x, 40, x + 4, 60] for x in range(0, 32, 4))]
    id_map = sum(id_ * rectangle(*own) for id_, own in enumerate(boxes, 1))
    things = Instances(
        (64, 64), gt_boxes=Boxes(torch.tensor(boxes)), gt_classes=torch.ones(9).long()
    )
    things.gt_masks = SegmentMasks(id_map, torch.arange(1, 10))
    targets = Targets.from_instances([things], id_map.device)
    labels = torch.where((id_map > 0) | rectangle(36, 36, 64, 64), int(has_class_channels), 2)[None]

    view, worth = blank_view(), torch.zeros(1, requires_grad=True)
    candidates = filled_boxes(refiner, view, [box], [0.7], [own_class])
    refiner.has_class_channels = has_class_channels
    refiner.redraw = lambda *_: Redrawn(candidates.boxes[0], torch.ones(1, 56, 56), worth)
    refiner_losses(refiner, view, candidates, targets, labels)["loss_refined_score"].backward()
    assert -worth.grad.sign() == direction


def test_training_takes_neighbours_whatever_their_scores_and_no_padding():
    lefts = 10.0 * torch.randperm(80)
    boxes = torch.stack([lefts, 0 * lefts, lefts + 8, 0 * lefts + 8], 1)
    boxes, firsts = torch.cat([boxes, torch.zeros(20, 4)]), set()
    scores = torch.cat([torch.linspace(1, 0.1, 80), torch.zeros(20)])
    for _ in range(10):
        (rows,) = neighbourhood(boxes[None], scores[None], 32)
        assert boxes[rows, 0].sort().values.diff().tolist() == [10] * 31
        assert 0 < scores[rows].min() < 0.4
        firsts.add(boxes[rows, 0].min().item())
    assert len(firsts) > 1


def test_the_second_pass_trains_only_itself(labels, events):
    model, batch = model_and_batch(labels, *REFINED, *PROBED, "MODEL.ROI_MASK_HEAD.NORM", "BN")
    losses = model(batch)
    assert model.roi_heads.training
    assert model.roi_heads.mask_head.mask_fcn1.norm.num_batches_tracked == 1
    (losses["loss_refined_mask"] + losses["loss_refined_score"] + losses["loss_probe"]).backward()
    for name, parameter in model.named_parameters():
        assert (parameter.grad is not None) == name.startswith(("refiner.", "probe.")), name


@pytest.mark.parametrize("merges_things", [False, True])
def test_with_nothing_detected_it_predicts_and_every_layer_gets_a_gradient(
    labels, events, merges_things
):
    settings = "PANOPTIC_COMP.SEMANTIC_HEAD.MERGED_THINGS", merges_things
    settings += "PANOPTIC_COMP.RESCORING.SEMANTIC_WEIGHT", 0.0
    settings += "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.999
    model, batch = model_and_batch(labels, *REFINED, *PROBED, *settings)
    sum(model(batch).values()).backward()
    for parameter in (*model.refiner.parameters(), *model.probe.parameters()):
        assert parameter.grad.isfinite().all()
    assert len(model.eval()(batch)[0]["instances"]) == 0


def test_the_probe_reads_the_mask_and_not_the_box():
    probe = LinearProbe(channels=2, num_classes=2, power=0.5)
    probe.classifier.weight.data[..., 0, 0] = torch.eye(2) * torch.tensor(9.0).log()
    tokens = torch.zeros(1, 2, 4, 8)
    tokens[0, 0, :, :4] = tokens[0, 1, :, 4:] = 1
    masks = torch.full((1, 2, 28, 28), -20.0)
    masks[..., :8] = 20
    boxes = torch.tensor([[[0.0, 0, 128, 64]] * 2])
    found = probe(tokens, Detections(boxes, torch.tensor([[0, 1]]), torch.ones(1, 2)), masks)
    assert found.scores[0].square().tolist() == pytest.approx([0.9, 0.1], abs=0.01)


def test_the_probe_learns_the_true_things_classes(labels, events):
    model, batch = model_and_batch(labels, *RECOMMENDED, *PROBED)
    before = model.eval().evidence(batch)[0].scores.max()
    optimizer = torch.optim.Adam(model.probe.parameters(), 0.05)
    for _ in range(12):
        optimizer.zero_grad()
        (loss := model.train()(batch)["loss_probe"]).backward()
        optimizer.step()
    assert loss < 0.2  # from log 2
    assert model.eval().evidence(batch)[0].scores.max() > 1.1 * before


@torch.no_grad()
def test_the_pyramid_is_the_same_with_the_tokens_beside_it(labels):
    model, batch = model_and_batch(labels, *RECOMMENDED, *PROBED)
    backbone, images = model.backbone, model.preprocess_image(batch).tensor
    features = backbone(images)
    assert features.pop(TOKENS).equal(backbone.bottom_up(images)["res4"])
    torch.testing.assert_close(features, super(FPNWithTokens, backbone).forward(images))


def test_a_probe_without_a_vit_is_refused(labels):
    with pytest.raises(UserError, match=r"PROBE_WEIGHT has no effect.*TIMM.VIT"):
        model_and_batch(labels, *RECOMMENDED, *PROBED[-2:])
