import pytest
import timm
import torch
from detectron2.modeling import build_backbone

from panoptic_comp import UserError
from panoptic_comp.modeling.backbone.timm import TimmBackbone
from panoptic_comp.runs.configs import read_config
from tests.helpers import calibrate_frozen_norms

RGB = {"pixel_mean": [0.0] * 3, "pixel_std": [1.0] * 3, "image_format": "RGB"}


def test_a_stock_checkpoint_gives_its_own_features_in_our_resnet():
    narrow = ["MODEL.RESNETS.WIDTH_PER_GROUP", 8, "MODEL.RESNETS.RES2_OUT_CHANNELS", 32]
    deformable = ["MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False, True, True, True]]
    stock = build_backbone(read_config("coco/panoptic_fpn_R50.yaml", narrow))
    ours = build_backbone(read_config("coco/upsnet_R50.yaml", narrow + deformable))
    images = torch.randn(2, 3, 64, 96)
    calibrate_frozen_norms(stock, images)
    assert not ours.load_state_dict(stock.state_dict(), strict=False).unexpected_keys
    features = ours(images)
    torch.testing.assert_close(features, stock(images), atol=1e-3, rtol=1e-3)

    features["p2"].square().sum().backward()
    assert ours.fpn_lateral5.context.weight.grad.any()
    assert ours.bottom_up.res4[0].conv2_offset.weight.grad.any()


@pytest.mark.parametrize(
    ("cnn", "vit"),
    [
        ("resnet18", ""),
        ("convnext_atto", ""),
        ("mobilenetv3_small_050", ""),
        ("resnet18", "vit_small_patch14_dinov2"),
        ("test_efficientnet", "test_vit"),
        ("mobilenetv3_small_050", "test_vit"),
    ],
)
def test_timm_models_give_four_levels_and_train_every_parameter(cnn, vit):
    backbone = TimmBackbone(cnn=cnn, vit=vit, vit_blocks=(1, 2), pretrained=False, **RGB)
    levels = backbone(torch.rand(2, 3, 64, 96) * 255)
    for name, shape in backbone.output_shape().items():
        assert levels[name].shape == (2, shape.channels, 64 // shape.stride, 96 // shape.stride)
    sum(level.sum() for level in levels.values()).backward()
    assert [name for name, p in backbone.named_parameters() if p.grad is None] == []


def test_any_input_format_reaches_the_model_as_it_expects():
    mean, std = [100.0, 110, 120], [2.0, 3, 4]
    plain = TimmBackbone(cnn="test_resnet", pretrained=False, **RGB).eval()
    other = TimmBackbone(
        cnn="test_resnet", pretrained=False, pixel_mean=mean, pixel_std=std, image_format="BGR"
    ).eval()
    other.load_state_dict(plain.state_dict())
    rgb = torch.rand(1, 3, 32, 32) * 255
    prepared = (rgb.flip(1) - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)
    torch.testing.assert_close(other(prepared), plain(rgb))


def test_weights_are_fetched_once_and_not_when_a_checkpoint_has_them(monkeypatch):
    create, fetched = timm.create_model, []

    def create_offline(name, pretrained, **options):
        model = create(name, **options)
        fetched.extend([model] * pretrained)
        return model

    monkeypatch.setattr(timm, "create_model", create_offline)
    first, second = (TimmBackbone(cnn="test_resnet", **RGB).train() for _ in range(2))
    images = torch.rand(2, 3, 32, 32) * 255
    first(images), first(images)
    second.load_state_dict(first.state_dict())
    second(images)
    assert len(fetched) == 1
    torch.testing.assert_close(second.cnn.state_dict(), fetched[0].state_dict())


def test_an_unknown_model_is_named():
    with pytest.raises(UserError, match="resnet81"):
        TimmBackbone(cnn="resnet81", **RGB)


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "test_vit"])
def test_a_transformer_in_the_cnns_place_is_refused_with_the_fix(name):
    with pytest.raises(UserError, match=r"TIMM\.VIT"):
        TimmBackbone(cnn=name, pretrained=False, **RGB)
