import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances, PolygonMasks
from sklearn.mixture import GaussianMixture

from panoptic_comp import load_config, train
from panoptic_comp.inference.parts import write_parts
from panoptic_comp.modeling.proposal_generator.visible_rpn import assign
from panoptic_comp.modeling.roi_heads.scoring_mask_head import true_ious
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftMixture
from panoptic_comp.modeling.rois import Proposals, RoIs
from tests.helpers import (
    BACKGROUND,
    CLASSES,
    RECOMMENDED,
    REFINED,
    STREET,
    THINGS,
    calibrate_frozen_norms,
    data_overrides,
    tiny_config,
    tiny_overrides,
    write_dataset,
)
from tests.modeling.helpers import PROBED, batch_of, model_and_batch, targets_of


def test_the_soft_mixture_is_scikit_learns_at_a_temperature():
    features, mixture = torch.randn(5, 24, 3, 3), SoftMixture(4, 24)
    cells = F.layer_norm(features.permute(0, 2, 3, 1), (24,)).reshape(-1, 24).numpy()
    reference = GaussianMixture(4, covariance_type="diag", reg_covar=0.5).fit(cells)
    mixture.load_state_dict(
        {
            "log_weights": torch.tensor(np.log(reference.weights_)),
            "means": torch.tensor(reference.means_),
            "log_variances": torch.tensor(np.log(reference.covariances_)),
        }
    )
    softened = reference.predict_proba(cells) ** 0.5
    ours = mixture(100 * features + 7, 2).permute(0, 2, 3, 1).reshape(-1, 4).detach()
    np.testing.assert_allclose(ours, softened / softened.sum(1, keepdims=True), atol=1e-4)
    likelihood = reference.score(cells) / 24 + 0.5 * np.log(2 * np.pi)
    assert mixture.loss(features).item() == pytest.approx(-likelihood, abs=1e-4)


def test_from_a_random_start_the_mixture_finds_the_clusters_and_moves_no_feature():
    kinds = torch.randint(3, (200,))
    features = torch.randn(3, 48)[kinds] + 0.3 * torch.randn(200, 48)
    features, mixture = features[..., None, None].requires_grad_(), SoftMixture(12, 48)
    optimizer = torch.optim.Adam(mixture.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        mixture.loss(features).backward()
        optimizer.step()
    parts = mixture(features).flatten(1).argmax(1)
    assert all(len(kinds[parts == part].unique()) == 1 for part in parts.unique())
    assert features.grad is None


def test_a_hidden_thing_is_proposed_from_its_own_pixels():
    masks = torch.zeros(1, 64, 64, dtype=torch.bool)
    masks[0, :, :8] = masks[0, :, 56:] = True
    truth = targets_of(([[0.0, 0, 64, 64]], masks))
    # All predict the same poor box, so two are taken.
    centres = torch.tensor([[32.0, 32], [4, 30], [30, 34], [60, 30], [90, 30]])
    boxes = torch.tensor([[0.0, 0, 16, 64]]).repeat(5, 1)
    owners, ious = assign(centres, boxes[None], torch.zeros(1, 5), truth)
    assert (owners.tolist(), ious.tolist()) == ([[-1, 0, -1, 0, -1]], [[0, 0.25, 0, 0.25, 0]])


def test_two_things_in_one_box_get_their_own_locations():
    left = torch.zeros(64, 64, dtype=torch.bool)
    left[:, :32] = True
    truth = targets_of(([[0.0, 0, 64, 64]] * 2, torch.stack([left, ~left])))
    centres = torch.tensor([[50.0, 9], [10, 9], [50, 50], [10, 50]])
    owners, _ = assign(centres, truth.boxes[0].repeat(1, 4, 1), torch.zeros(1, 4), truth)
    assert owners.tolist() == [[1, 0, 1, 0]]


def left_half_of_a_square():
    box, thing = torch.tensor([[[0.0, 0, 32, 64]]]), torch.tensor([[0]])
    return RoIs.from_padded(box, thing, thing == 0, targets_of([[0.0, 0, 64, 64]]))


@pytest.fixture
def heads(labels):
    return model_and_batch(labels, *RECOMMENDED)[0].roi_heads


def fix_output(layer, *values):
    torch.nn.init.zeros_(layer.weight)
    layer.bias.data[:] = torch.tensor(values)


@torch.no_grad()
def predict_one_box(heads, objectness):
    features = {f"p{n}": torch.randn(1, 64, 128 >> n, 128 >> n) for n in range(2, 6)}
    box, size = torch.tensor([[[0.0, 0, 10, 10]]]), torch.tensor([[128.0, 128]])
    return heads.predict_boxes(features, Proposals(box, torch.tensor([[objectness]]).logit(), size))


def test_the_classifier_sees_the_posteriors_in_its_dense_layers_and_in_its_vote(heads):
    for silenced in ("dense", "vote"):
        classifier = copy.deepcopy(heads.classifier)
        fix_output(getattr(classifier, silenced)[-1], 0.0)
        logits = classifier(torch.randn(3, 64, 7, 7))[0]
        assert torch.autograd.grad(logits[:, 0].sum(), classifier.mixture.means)[0].any()


@torch.no_grad()
def test_only_the_cells_with_foreground_attention_vote(heads):
    classifier, features = heads.classifier, torch.randn(1, 64, 7, 7)
    fix_output(classifier.dense[-1], 0.0)
    fix_output(classifier.attention[-1], *[30.0] * 7, *[-30.0] * 42)
    hidden_changed, seen_changed = features.clone(), features.clone()
    hidden_changed[:, :, 1:] *= -1
    seen_changed[:, :, 0] *= -1
    torch.testing.assert_close(classifier(hidden_changed)[0], classifier(features)[0])
    assert not torch.allclose(classifier(seen_changed)[0], classifier(features)[0])


def test_a_box_is_corrected_twice(heads):
    fix_output(heads.classifier.deltas[-1], 10.0, 0, 0, 0)  # one width to the right
    assert predict_one_box(heads, 0.5)[0].tolist() == [[[20, 0, 30, 10]]]


def test_a_score_is_three_parts_class_probability_and_one_part_proposal_score(heads):
    fix_output(heads.classifier.vote[-1], 0.0)
    fix_output(heads.classifier.dense[-1], *np.log([81.0, 75, 100]).tolist())
    assert predict_one_box(heads, 1 / 16)[1][0, 0] == pytest.approx((3 / 4) ** 3 / 2)


def test_the_mask_head_has_a_dice_loss_and_learns_its_masks_iou(heads):
    head = heads.mask_head
    fix_output(head.predictor, np.log(3))
    fix_output(head.attention.dense[-1], 40.0)
    fix_output(head.quality[-1], np.log(4))
    losses = head.losses(torch.randn(1, 64, 14, 14), left_half_of_a_square())
    dice = (2 * 0.75 * 784 + 1) / (1.75 * 784 + 1)
    assert losses["loss_mask_dice"].item() == pytest.approx(1 - dice, abs=1e-5)
    # The mask is half of its thing, and is said to have an IoU of 0.8.
    assert losses["loss_mask_quality"].item() == pytest.approx(-np.log(0.8 * 0.2) / 4)


@pytest.mark.parametrize(
    ("loss", "parameter"),
    [
        ("loss_mixture", "roi_heads.box_head.mixture.log_variances"),
        ("loss_fg_attention", "roi_heads.box_head.attention.0.weight"),
        ("loss_subject_attention", "roi_heads.mask_head.attention.dense.0.weight"),
        ("loss_rpn_cls", "proposal_generator.rpn_head.quality.weight"),
        ("loss_rpn_loc", "proposal_generator.rpn_head.deltas.weight"),
    ],
)
def test_each_loss_trains_its_part(labels, loss, parameter):
    model, batch = model_and_batch(labels, *RECOMMENDED)
    assert torch.autograd.grad(model(batch)[loss], model.get_parameter(parameter))[0].any()


@pytest.mark.parametrize("setting", [("SEMANTIC_WEIGHT", 0.0), ("MASK_NMS", False)])
def test_each_kind_of_rescoring_reaches_the_scores(labels, setting):
    def scores(*more):
        model, batch = model_and_batch(labels, *RECOMMENDED, *more)
        fix_output(model.roi_heads.mask_head.predictor, 9.0)
        fix_output(model.roi_heads.mask_head.attention.dense[-1], 9.0)
        return sorted(model.eval().evidence(batch)[0].scores.tolist())

    assert scores() != pytest.approx(scores(f"PANOPTIC_COMP.RESCORING.{setting[0]}", setting[1]))


def test_a_masks_quality_counts_what_its_box_cuts_off():
    predicted = torch.ones(1, 28, 28, dtype=torch.bool)
    predicted[:, 14:] = False
    assert true_ious(
        predicted, torch.ones(1, 28, 28), left_half_of_a_square()
    ).item() == pytest.approx(0.25)


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize("scenes", [[STREET, BACKGROUND], [BACKGROUND], [THINGS], [[]]])
def test_any_batch_trains_every_parameter(tmp_path, events, device, scenes, mixed_precision):
    cfg = tiny_config(write_dataset(tmp_path, scenes), *REFINED, *PROBED, "MODEL.DEVICE", device)
    model, batch = build_model(cfg), batch_of(cfg)
    with torch.autocast(device, enabled=mixed_precision):
        sum(model(batch).values()).backward()
        assert len(model.eval()(batch)) == len(batch)
    assert [n for n, p in model.named_parameters() if p.grad is None or p.grad.isnan().any()] == []


@pytest.mark.parametrize("dataset", ["coco", "cityscapes"])
def test_the_large_configs_take_a_step(labels, events, dataset):
    small = ["INPUT.MIN_SIZE_TRAIN", (64,), "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 8]
    overrides = [*data_overrides(labels), *small, "MODEL.DEVICE", "cpu"]
    cfg = load_config(f"{dataset}/recommended_R50.yaml", overrides)
    model, batch = build_model(cfg), batch_of(cfg)
    calibrate_frozen_norms(model.backbone, model.preprocess_image(batch).tensor)
    sum(model(batch).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_the_heads_work_in_a_stock_model_on_polygons(labels, events):
    cfg = tiny_config(labels, *RECOMMENDED, "MODEL.META_ARCHITECTURE", "GeneralizedRCNN")
    truth = Instances(
        (64, 96),
        gt_boxes=Boxes(torch.tensor([[8.0, 8, 40, 50]])),
        gt_classes=torch.tensor([1]),
        gt_masks=PolygonMasks([[np.array([8.0, 8, 40, 8, 40, 50])]]),
    )
    model, batch = build_model(cfg), [{"image": 255 * torch.rand(3, 64, 96), "instances": truth}]
    losses = model(batch)
    assert losses["loss_mask_quality"] > 0 and all(map(torch.isfinite, losses.values()))

    def scores(quality_logit):
        torch.nn.init.zeros_(model.roi_heads.mask_head.quality[-1].weight)
        torch.nn.init.constant_(model.roi_heads.mask_head.quality[-1].bias, quality_logit)
        return model.eval()(batch)[0]["instances"].scores

    assert len(scores(0))
    torch.testing.assert_close(scores(0), scores(30) * 0.5**0.5)


def test_it_learns_in_one_stage_and_shows_its_parts(labels, tmp_path):
    steps = ["SOLVER.MAX_ITER", 120, "SOLVER.WARMUP_ITERS", 5, "INPUT.RANDOM_FLIP", "none"]
    run = tmp_path / "run"
    train("cpu/demo.yaml", tiny_overrides(labels, run, *REFINED, *steps))
    results = json.loads((run / "results.json").read_text())
    assert (results["TP_th"], results["FN_th"], results["FP_th"]) == (4, 0, 0)
    assert not (run / "baseline").exists()
    page = write_parts(load_config(run), [labels.parent / "images/1.jpg"], tmp_path)
    assert "the mixture's 16 components" in page.read_text()


@pytest.mark.parametrize("kind", [0, 1], ids=["only stuff classes", "only thing classes"])
def test_it_trains_and_predicts_with_one_kind_of_class(tmp_path, kind):
    classes = [entry for entry in CLASSES if entry["isthing"] == kind]
    labels = write_dataset(tmp_path / "data", [[BACKGROUND, THINGS][kind]] * 2, classes)
    paste = "PANOPTIC_COMP.COPY_PASTE.PROBABILITY", 1.0
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *REFINED, *paste))
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert [results["PQ_st"] is None, results["PQ_th"] is None] == [kind == 1, kind == 0]
