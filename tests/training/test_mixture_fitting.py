import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from PIL import Image

from panoptic_comp import UserError, fit_mixture
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.runs.datasets import training_records
from panoptic_comp.training import mixture_fitting
from panoptic_comp.training.baseline import load_baseline
from panoptic_comp.training.mixture_fitting import border_strips, image_features, uniform_sample
from tests.helpers import tiny_config, write_dataset


def test_strips_surround_the_union_of_the_boxes():
    strips = border_strips(torch.tensor([[10.0, 20, 30, 40], [25, 5, 60, 30]]), (50, 100))
    assert strips.tensor.tolist() == [
        [0, 0, 10, 50],
        [10, 0, 60, 5],
        [60, 0, 100, 50],
        [10, 40, 60, 50],
    ]


def test_empty_strips_are_left_out():
    strips = border_strips(torch.tensor([[0.0, 0, 30, 50]]), (50, 100))
    assert strips.tensor.tolist() == [[30, 0, 100, 50]]


@pytest.mark.parametrize(("background", "strips"), [(False, 0), (True, 4)])
def test_features_come_from_inside_masks_and_from_the_strips(tmp_path, background, strips):
    # The sky hides 3 by 4 of the cells of the person's 7 by 7 RoI.
    cfg = tiny_config(write_dataset(tmp_path, [[(1, 20, 10, 10, 38, 38), (2, 7, 26, 22, 38, 38)]]))
    inputs = PanopticMapper(cfg)(training_records(cfg)[0])
    features = image_features(build_model(cfg).eval(), inputs, background)
    assert len(features) == 49 - 12 + 49 * strips


def test_the_sample_is_bounded_and_favours_neither_early_nor_late_images():
    sample = uniform_sample(torch.arange(100_000.0)[:, None].split(300), limit=2000)
    assert len(sample.unique()) == 2000
    assert sample.histc(4, 0, 100_000).tolist() == pytest.approx([500] * 4, abs=70)


def test_features_are_collected_without_augmentation(labels, run, monkeypatch):
    seen = []

    def note(network, inputs, background):
        seen.append(inputs["image"])
        return image_features(network, inputs, background)

    monkeypatch.setattr(mixture_fitting, "image_features", note)
    heavy = ["INPUT.CROP.ENABLED", True, "INPUT.MIN_SIZE_TRAIN", (32, 48, 64)]
    heavy += ["PANOPTIC_COMP.COPY_PASTE.PROBABILITY", 1]
    cfg = tiny_config(labels, "MODEL.WEIGHTS", run / "baseline/model_final.pth", *heavy)
    fit_mixture(cfg, build_model(cfg))
    photos = [np.array(Image.open(path)) for path in (labels.parent / "images").iterdir()]
    assert len(seen) == 2
    assert all(any(np.array_equal(image.permute(1, 2, 0), p) for p in photos) for image in seen)


def test_no_mixture_is_fitted_without_weights(labels):
    cfg = tiny_config(labels)
    with pytest.raises(UserError, match="trained FPN"):
        fit_mixture(cfg, build_model(cfg))


@pytest.mark.parametrize(
    ("dropped", "overrides"),
    [
        ("fpn_", []),
        ("nothing", ["MODEL.FPN.OUT_CHANNELS", 32]),
        ("nothing", ["MODEL.FPN.NORM", ""]),
    ],
)
def test_no_mixture_is_fitted_on_an_fpn_that_the_weights_do_not_fill(
    labels, run, tmp_path, dropped, overrides
):
    weights = torch.load(run / "baseline/model_final.pth")["model"]
    torch.save({k: v for k, v in weights.items() if dropped not in k}, tmp_path / "weights.pth")
    cfg = tiny_config(labels, "MODEL.WEIGHTS", tmp_path / "weights.pth", *overrides)
    with pytest.raises(UserError, match="not a baseline for this config"):
        fit_mixture(cfg, build_model(cfg))


@pytest.mark.parametrize("keep_heads", [False, True])
def test_the_baseline_gives_its_trunk_and_its_heads_only_if_asked(labels, run, keep_heads):
    path = run / "baseline/model_final.pth"
    cfg = tiny_config(
        labels, "MODEL.WEIGHTS", path, "PANOPTIC_COMP.BASELINE.KEEP_HEADS", keep_heads
    )
    model = build_model(cfg)
    load_baseline(cfg, model)
    trained, loaded = torch.load(path)["model"], model.state_dict()
    for key, expected in [
        ("backbone.fpn_output3.weight", True),
        ("proposal_generator.rpn_head.conv.weight", True),
        ("sem_seg_head.classifier.weight", keep_heads),
        ("roi_heads.mask_head.deconv.weight", keep_heads),
    ]:
        assert torch.equal(trained[key], loaded[key]) == expected
