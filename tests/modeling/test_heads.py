import math

import pytest
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler, convert_boxes_to_pooler_format
from detectron2.structures import Boxes

from panoptic_comp import DeformableSemSegHead, SubjectAttentionMaskHead
from panoptic_comp.modeling.pooler import pool_regions
from panoptic_comp.modeling.roi_heads.classifier import CompositionalClassifier
from panoptic_comp.modeling.roi_heads.mask_head import attend
from tests.modeling.helpers import targets_of

LEVELS = {"p2": ShapeSpec(channels=8, stride=4), "p3": ShapeSpec(channels=8, stride=8)}


def test_subject_attention_multiplies_probabilities_and_so_only_suppresses():
    masks, attention = 4 * torch.randn(2, 1000)
    combined = attend(masks, attention)
    torch.testing.assert_close(combined.sigmoid(), masks.sigmoid() * attention.sigmoid())
    assert (combined <= masks).all()


def test_subject_attention_stays_finite_for_large_half_precision_logits():
    extremes = torch.tensor([-300.0, 300.0]).bfloat16()
    assert attend(extremes[:, None], extremes).isfinite().all()


def test_low_subject_attention_empties_a_confident_mask():
    head = SubjectAttentionMaskHead(
        ShapeSpec(channels=8, height=14, width=14), num_classes=2, conv_dims=[8, 8]
    )
    features = torch.randn(3, 8, 14, 14)
    torch.nn.init.constant_(head.predictor.bias, 9)
    for bias, is_foreground in [(9, True), (-9, False)]:
        torch.nn.init.constant_(head.attention.dense[-1].bias, bias)
        assert ((head.layers(features) > 0) == is_foreground).all()


def test_the_classifier_ignores_cells_without_foreground_attention():
    classifier = CompositionalClassifier(
        ShapeSpec(channels=4, height=2, width=2), num_classes=3, components=3, fc_dims=[16]
    )
    classifier.mixture.fit(torch.randn(300, 4))
    torch.nn.init.zeros_(classifier.attention[-1].weight)
    classifier.attention[-1].bias.data = torch.tensor([30.0, -30, 30, 30])
    features = torch.randn(5, 4, 2, 2)
    hidden_changed, seen_changed = features.clone(), features.clone()
    hidden_changed[:, :, 0, 1] *= -1
    seen_changed[:, :, 1, 0] *= -1
    torch.testing.assert_close(classifier(hidden_changed)[0], classifier(features)[0])
    assert not torch.allclose(classifier(seen_changed)[0], classifier(features)[0])


def test_semantic_logits_are_a_1x1_conv_over_the_concatenated_levels():
    head = DeformableSemSegHead(LEVELS, num_classes=5, conv_dims=[6, 4])
    torch.nn.init.normal_(head.classifier.bias)
    features = {"p2": torch.randn(2, 8, 8, 12), "p3": torch.randn(2, 8, 4, 6)}
    levels = [F.interpolate(head.subnet(x), (8, 12), mode="bilinear") for x in features.values()]
    torch.testing.assert_close(head.layers(features), head.classifier(torch.cat(levels, 1)))


def test_the_roi_loss_weighs_a_small_box_like_a_large_one():
    head = DeformableSemSegHead(LEVELS, num_classes=2)
    logits = torch.tensor([math.log(3), 0])[None, :, None, None].expand(1, 2, 16, 16)
    targets = torch.zeros(1, 64, 64, dtype=torch.int64)
    targets[:, :4, :4] = 1
    loss = head.roi_loss(logits, targets, targets_of([[0.0, 0, 4, 4], [8, 8, 64, 64]]))
    assert loss.item() == pytest.approx(-(math.log(1 / 4) + math.log(3 / 4)) / 2, rel=1e-4)


def test_the_pooler_matches_detectron2s_on_every_level(device):
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]
    pyramid = [torch.randn(2, 3, int(640 * scale), int(704 * scale)) for scale in scales]
    corners = torch.tensor([[3.3, 9.1, 3.3 + side, 9.1 + side] for side in (9, 150, 300, 600)])
    boxes = [Boxes(corners), Boxes(corners[1:] + 5)]
    pooler = ROIPooler(7, scales, 0, "ROIAlignV2")
    expected, regions = pooler(pyramid, boxes), convert_boxes_to_pooler_format(boxes)
    actual = pool_regions(pooler, [level.to(device) for level in pyramid], regions.to(device))
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)
