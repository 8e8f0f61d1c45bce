import pytest
import torch

from panoptic_comp import UserError
from tests.helpers import BACKGROUND, STREET, THINGS, write_dataset
from tests.modeling.helpers import model_and_batch

WEIGHT_KEYS = {
    "loss_cls": "PANOPTIC_COMP.LOSS_WEIGHTS.CLASS",
    "loss_fg_attention": "PANOPTIC_COMP.LOSS_WEIGHTS.FOREGROUND_ATTENTION",
    "loss_box_reg": "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT",
    "loss_mask": "PANOPTIC_COMP.LOSS_WEIGHTS.MASK",
    "loss_subject_attention": "PANOPTIC_COMP.LOSS_WEIGHTS.SUBJECT_ATTENTION",
    "loss_sem_seg": "MODEL.SEM_SEG_HEAD.LOSS_WEIGHT",
    "loss_sem_seg_roi": "PANOPTIC_COMP.LOSS_WEIGHTS.SEMANTIC_ROI",
    "loss_panoptic": "PANOPTIC_COMP.LOSS_WEIGHTS.PANOPTIC",
}
ALL_LOSSES = {*WEIGHT_KEYS, "loss_rpn_cls", "loss_rpn_loc"}


@pytest.mark.parametrize(("loss", "key"), WEIGHT_KEYS.items())
def test_each_of_the_eight_losses_has_its_own_weight(labels, events, loss, key):
    def losses(weight):
        model, batch = model_and_batch(labels, key, weight)
        return {name: value.item() for name, value in model(batch).items()}

    single = losses(1.0)
    assert single.keys() == ALL_LOSSES
    assert single[loss] > 0
    assert losses(3.0) == pytest.approx({**single, loss: 3 * single[loss]})


@pytest.mark.parametrize("mixed_precision", [False, True])
@pytest.mark.parametrize(
    "scenes",
    [[STREET, BACKGROUND], [BACKGROUND], [THINGS], [[(5, 20, 0, 0, 50, 50, "crowd")]], [[]]],
    ids=["half empty", "no things", "no stuff", "only a crowd", "only void"],
)
def test_any_batch_gives_finite_losses_and_reaches_every_parameter(
    tmp_path, events, device, scenes, mixed_precision
):
    model, batch = model_and_batch(write_dataset(tmp_path, scenes), "MODEL.DEVICE", device)
    with torch.autocast(device, enabled=mixed_precision):
        losses = model(batch)
    sum(losses.values()).backward()
    assert losses.keys() == ALL_LOSSES
    assert all(loss.isfinite() for loss in losses.values())
    assert [n for n, p in model.named_parameters() if p.grad is None or p.grad.isnan().any()] == []


def test_the_panoptic_loss_trains_both_the_mask_and_the_semantic_head(labels, events):
    model, batch = model_and_batch(labels)
    model(batch)["loss_panoptic"].backward()
    assert model.roi_heads.mask_head.predictor.weight.grad.any()
    assert model.sem_seg_head.classifier.weight.grad.any()


def test_the_panoptic_loss_of_a_batch_is_the_mean_of_its_images(tmp_path, events):
    other = [*BACKGROUND, (5, 30, 60, 4, 90, 40)]
    model, batch = model_and_batch(
        write_dataset(tmp_path, [STREET, other]), "PANOPTIC_COMP.PANOPTIC_HEAD.KEEP_FRACTION", 1.0
    )
    torch.nn.init.normal_(model.sem_seg_head.classifier.weight)
    model.backbone.eval()
    first, second, both = (model(b)["loss_panoptic"].item() for b in (batch[:1], batch[1:], batch))
    assert first != pytest.approx(second, rel=0.01)
    assert both == pytest.approx((first + second) / 2, rel=1e-4)


def test_inference_gives_detectron2s_outputs_at_each_images_original_size(labels, device):
    model, _ = model_and_batch(labels, "MODEL.DEVICE", device)
    sizes = [(50, 90), (211, 70)]
    outputs = model.eval()(
        [{"image": torch.rand(3, h // 2 + 20, w) * 255, "height": h, "width": w} for h, w in sizes]
    )
    for output, size in zip(outputs, sizes, strict=True):
        ids, segments = output["panoptic_seg"]
        assert output["instances"].pred_masks.shape[1:] == ids.shape == size
        assert output["sem_seg"].shape == (4, *size)
        assert {segment["id"] for segment in segments} == set(ids.unique().tolist()) - {0}


def test_weights_that_only_partly_fit_are_an_error_at_inference(labels):
    model, batch = model_and_batch(labels)
    partial = {k: v for k, v in model.state_dict().items() if "sem_seg_head" not in k}
    model.load_state_dict(partial, strict=False)
    with pytest.raises(UserError, match="sem_seg_head"):
        model.eval()(batch)
