import pytest
import torch
from detectron2.modeling import build_model

from panoptic_comp import UserError, load_config
from panoptic_comp.modeling.rois import Proposals
from tests.helpers import BACKGROUND, STREET, tiny_overrides, write_dataset
from tests.modeling.helpers import batch_of

ORDERS = ["PANOPTIC_COMP.OCCLUSION.HEADS", ["SRM", "OCFusion", "OCFusion+"]]


def model_and_batch(labels, *more):
    overrides = tiny_overrides(labels, labels.parent / "run", "INPUT.RANDOM_FLIP", "none", *more)
    cfg = load_config("cpu/demo_htc.yaml", overrides)
    torch.manual_seed(0)
    return build_model(cfg), batch_of(cfg)


def has_gradient(module):
    return any(p.grad is not None and p.grad.any() for p in module.parameters())


@pytest.mark.parametrize("loss", ["loss_cls_stage0", "loss_box_reg_stage1", "loss_mask_stage2"])
def test_boxes_and_masks_train_the_semantic_features(labels, events, loss):
    model, batch = model_and_batch(labels)
    model(batch)[loss].backward()
    assert all(map(has_gradient, model.sem_seg_head.scale_heads))
    assert not has_gradient(model.sem_seg_head.predictor)


@pytest.mark.parametrize("stage", range(3))
def test_a_mask_loss_flows_through_the_earlier_stages_convs(labels, events, stage):
    model, batch = model_and_batch(labels)
    model(batch)[f"loss_mask_stage{stage}"].backward()
    heads = model.roi_heads.mask_head
    assert [has_gradient(head.mask_fcn1) for head in heads] == [s <= stage for s in range(3)]
    assert [has_gradient(head.predictor) for head in heads] == [s == stage for s in range(3)]


def test_a_stages_masks_train_on_the_boxes_that_it_refined(labels, events):
    def first_mask_gradient(shift):
        model, batch = model_and_batch(labels)
        model.roi_heads.box_predictor[0].bbox_pred.bias.data[0] = shift
        model(batch)["loss_mask_stage0"].backward()
        return model.roi_heads.mask_head[0].predictor.weight.grad

    torch.testing.assert_close(first_mask_gradient(0), first_mask_gradient(0))
    assert not torch.allclose(first_mask_gradient(0), first_mask_gradient(1), rtol=0.01)


def test_the_stages_are_weighted(labels, events):
    def losses(*more):
        model, batch = model_and_batch(labels, *more)
        return {name: loss.item() for name, loss in model(batch).items() if "stage" in name}

    plain = losses("PANOPTIC_COMP.LOSS_WEIGHTS.STAGES", (1.0, 1.0, 1.0))
    assert len(plain) == 9
    assert losses() == pytest.approx({k: v / 2 ** int(k[-1]) for k, v in plain.items()})


@torch.no_grad()
def test_a_mask_is_the_mean_of_the_stages_probabilities(labels):
    heads = model_and_batch(labels)[0].roi_heads
    for head, probability in zip(heads.mask_head, (0.1, 0.2, 0.9), strict=True):
        head.predictor.weight.zero_()
        head.predictor.bias.fill_(torch.tensor(probability).logit())
    features = {f"p{n}": torch.randn(1, 64, 128 >> n, 128 >> n) for n in range(2, 6)}
    features["semantic"] = features["p2"]
    logits = heads.mask_logits(features, torch.tensor([[0.0, 0, 0, 30, 30]]), torch.tensor([0]))
    torch.testing.assert_close(logits.sigmoid(), torch.full((1, 28, 28), 0.4))


@torch.no_grad()
def test_a_detection_has_the_mean_class_logits_and_the_last_stages_box(labels):
    model, batch = model_and_batch(labels)
    heads, features = model.roi_heads, model.network().features(*model.to_batch(batch[:1]))[0]
    for stage, predictor in enumerate(heads.box_predictor):
        for parameter in predictor.parameters():
            parameter.zero_()
        predictor.cls_score.bias[0] = 3 * stage
        predictor.bbox_pred.bias[0] = predictor.box2box_transform.weights[0]  # a width to the right
    box, size = torch.tensor([[[0.0, 0, 10, 10]]]), torch.tensor([[64.0, 96]])
    boxes, scores = heads.predict_boxes(features, Proposals(box, torch.zeros(1, 1), size))
    assert boxes.tolist() == [[[30, 0, 40, 10]]]
    torch.testing.assert_close(scores[0], torch.tensor([3.0, 0, 0]).softmax(0))


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize("scenes", [[STREET, BACKGROUND], [[]]], ids=["half empty", "only void"])
def test_any_batch_reaches_every_parameter_of_the_cascade_and_the_orders(
    tmp_path, events, device, scenes, mixed_precision
):
    labels = write_dataset(tmp_path, scenes)
    model, batch = model_and_batch(labels, "MODEL.DEVICE", device, *ORDERS)
    with torch.autocast(device, enabled=mixed_precision):
        losses = model(batch)
    sum(losses.values()).backward()
    assert len(losses) == 2 + 9 + 1 + 3
    assert all(loss.isfinite() for loss in losses.values())
    assert [n for n, p in model.named_parameters() if p.grad is None or p.grad.isnan().any()] == []


def test_heads_that_cannot_be_cascaded_are_refused(labels):
    with pytest.raises(UserError, match="class-agnostic"):
        model_and_batch(labels, "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", False)
