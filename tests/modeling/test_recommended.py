import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances, PolygonMasks
from sklearn.mixture import GaussianMixture

from panoptic_comp import load_config, train
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.inference.parts import write_parts
from panoptic_comp.modeling.proposal_generator.visible_rpn import assign
from panoptic_comp.modeling.roi_heads.scoring_mask_head import true_ious
from panoptic_comp.modeling.roi_heads.soft_classifier import SoftMixture
from panoptic_comp.runs.datasets import training_records
from tests.helpers import (
    BACKGROUND,
    CLASSES,
    RECOMMENDED,
    STREET,
    THINGS,
    calibrate_frozen_norms,
    data_overrides,
    tiny_config,
    tiny_overrides,
    write_dataset,
)


def things(boxes, masks):
    return Instances((64, 64), gt_boxes=Boxes(torch.tensor(boxes)), gt_masks=BitMasks(masks))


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
    truth = things([[0.0, 0, 64, 64]], masks)
    # All predict the same poor box, so two are taken.
    centres = torch.tensor([[32.0, 32], [4, 30], [30, 34], [60, 30], [90, 30]])
    boxes = torch.tensor([[0.0, 0, 16, 64]]).repeat(5, 1)
    locations, owners, ious = assign(centres, boxes, torch.zeros(5), truth)
    assert (locations.tolist(), owners.tolist(), ious.tolist()) == ([1, 3], [0, 0], [0.25, 0.25])


def test_two_things_in_one_box_get_their_own_locations():
    left = torch.zeros(64, 64, dtype=torch.bool)
    left[:, :32] = True
    truth = things([[0.0, 0, 64, 64]] * 2, torch.stack([left, ~left]))
    centres = torch.tensor([[50.0, 9], [10, 9], [50, 50], [10, 50]])
    _, owners, _ = assign(centres, truth.gt_boxes.tensor.repeat(2, 1), torch.zeros(4), truth)
    assert owners.tolist() == [1, 0, 1, 0]


def test_a_masks_quality_counts_what_its_box_cuts_off():
    truth = things([[0.0, 0, 64, 64]], torch.ones(1, 64, 64, dtype=torch.bool))
    truth.proposal_boxes, truth.gt_classes = Boxes(torch.tensor([[0.0, 0, 32, 64]])), torch.zeros(1)
    predicted = torch.ones(1, 28, 28, dtype=torch.bool)
    predicted[:, 14:] = False
    assert true_ious(predicted, torch.ones(1, 28, 28), [truth]).item() == pytest.approx(0.25)


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize("scenes", [[STREET, BACKGROUND], [BACKGROUND], [THINGS], [[]]])
def test_any_batch_trains_every_parameter(tmp_path, events, device, scenes, mixed_precision):
    cfg = tiny_config(write_dataset(tmp_path, scenes), *RECOMMENDED, "MODEL.DEVICE", device)
    model, batch = build_model(cfg), list(map(PanopticMapper(cfg), training_records(cfg)))
    with torch.autocast(device, enabled=mixed_precision):
        sum(model(batch).values()).backward()
        assert len(model.eval()(batch)) == len(batch)
    assert [n for n, p in model.named_parameters() if p.grad is None or p.grad.isnan().any()] == []


@pytest.mark.parametrize("dataset", ["coco", "cityscapes"])
def test_the_large_configs_take_a_step(labels, events, dataset):
    small = ["INPUT.MIN_SIZE_TRAIN", (64,), "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 8]
    overrides = [*data_overrides(labels), *small, "MODEL.DEVICE", "cpu"]
    cfg = load_config(f"{dataset}/recommended_R50.yaml", overrides)
    model, batch = build_model(cfg), list(map(PanopticMapper(cfg), training_records(cfg)))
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
    train("cpu/demo.yaml", tiny_overrides(labels, run, *RECOMMENDED, *steps))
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
    train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *RECOMMENDED, *paste))
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert [results["PQ_st"] is None, results["PQ_th"] is None] == [kind == 1, kind == 0]
