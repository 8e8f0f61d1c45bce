"""Our batched RPN and RoI heads against Detectron2's own, with the same weights."""

import pytest
import torch
from detectron2.modeling import build_proposal_generator, build_roi_heads
from detectron2.modeling.matcher import Matcher

from panoptic_comp.modeling.rois import Proposals
from panoptic_comp.modeling.sampling import labels_by_iou, sample_labels
from panoptic_comp.modeling.targets import Targets
from tests.helpers import BACKGROUND, STREET, tiny_config, write_dataset
from tests.modeling.helpers import model_and_batch

# The samples take every anchor and every proposal, so that chance plays no part.
EVERYTHING = [
    *("MODEL.RPN.BATCH_SIZE_PER_IMAGE", 4000, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 800),
    *("MODEL.ROI_MASK_HEAD.NAME", "MaskRCNNConvUpsampleHead"),
]


def both(tmp_path, part, build, *overrides):
    labels = write_dataset(tmp_path, [STREET, BACKGROUND, STREET[:3]])
    model, batch = model_and_batch(labels, *EVERYTHING, *overrides)
    stock = build(tiny_config(labels, *EVERYTHING, *overrides), model.backbone.output_shape())
    stock.load_state_dict(getattr(model, part).state_dict())
    images = model.preprocess_image(batch)
    features = {
        name: x.detach().requires_grad_() for name, x in model.backbone(images.tensor).items()
    }
    return model, stock, images, features, [inputs["instances"] for inputs in batch]


def with_gradient(losses, features):
    return losses, torch.autograd.grad(sum(losses.values()), features["p3"])


@pytest.mark.parametrize(
    "settings", [[], ["MODEL.RPN.BBOX_REG_LOSS_TYPE", "giou", "MODEL.RPN.BOUNDARY_THRESH", 4]]
)
def test_the_rpn_gives_detectron2s_proposals_and_losses(tmp_path, events, settings):
    model, stock, *inputs = both(
        tmp_path, "proposal_generator", build_proposal_generator, *settings
    )
    (ours, our_losses), (theirs, losses) = model.proposal_generator(*inputs), stock(*inputs)
    torch.testing.assert_close(*(with_gradient(x, inputs[1]) for x in (our_losses, losses)))
    torch.testing.assert_close(*map(Proposals.from_instances, (ours, theirs)))


@pytest.mark.parametrize(
    "settings",
    [
        [
            "MODEL.ROI_HEADS.NAME",
            "StandardROIHeads",
            "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG",
            False,
        ],
        ["MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_BOX_HEAD.POOLER_TYPE", "ROIAlign"],
        ["MODEL.ROI_HEADS.NAME", "CascadeROIHeads", "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK", False],
    ],
)
def test_the_roi_heads_give_detectron2s_losses_and_detections(tmp_path, events, settings):
    model, stock, images, features, truth = both(tmp_path, "roi_heads", build_roi_heads, *settings)
    proposals = model.proposal_generator(images, features, truth)[0]
    batch, targets = Proposals.from_instances(proposals), Targets.from_instances(truth, "cpu")
    losses = (
        model.roi_heads.losses(features, batch, targets),
        stock(images, features, proposals, truth)[1],
    )
    torch.testing.assert_close(*(with_gradient(x, features) for x in losses))

    found, masks = model.roi_heads.eval().segment(features, model.roi_heads.detect(features, batch))
    for image, expected in enumerate(stock.eval()(images, features, proposals)[0]):
        torch.testing.assert_close(
            [*(part[image] for part in found), masks[image, :, None].sigmoid()],
            [
                expected.pred_boxes.tensor,
                expected.pred_classes,
                expected.scores,
                expected.pred_masks,
            ],
        )


def test_labels_follow_detectron2s_matcher():
    matcher, ious = Matcher([0.3, 0.7], [0, -1, 1]), torch.tensor([[0, 0.29, 0.3, 0.69, 0.7, 1]])
    assert labels_by_iou(matcher, ious[0]).equal(matcher(ious)[1])


def test_a_sample_takes_foreground_up_to_its_share_and_fills_up_with_background():
    counts = [(30, 50), (2, 50), (30, 3)]
    labels = torch.tensor([[1] * fg + [0] * bg + [-1] * (100 - fg - bg) for fg, bg in counts])
    columns, is_real = sample_labels(labels, 16, 0.25)
    taken = labels.gather(1, columns).where(is_real, -1)
    assert [[int((row == label).sum()) for label in (1, 0)] for row in taken] == [
        [4, 12],
        [2, 14],
        [4, 3],
    ]
    assert not columns.equal(sample_labels(labels, 16, 0.25)[0])
