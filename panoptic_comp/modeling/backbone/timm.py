"""A timm CNN under Detectron2's FPN, alone or beside a ViT."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.backbone.resnet import add_global_context

logger = logging.getLogger(__name__)

_STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    fpn = FPN(
        bottom_up=TimmBackbone(cfg),
        in_features=cfg.MODEL.FPN.IN_FEATURES,
        out_channels=cfg.MODEL.FPN.OUT_CHANNELS,
        norm=cfg.MODEL.FPN.NORM,
        top_block=LastLevelMaxPool(),
        fuse_type=cfg.MODEL.FPN.FUSE_TYPE,
    )
    if cfg.PANOPTIC_COMP.GLOBAL_CONTEXT:
        add_global_context(fpn)
    return fpn


class TimmBackbone(Backbone):
    """Gives `res2` to `res5`, at strides 4 to 32.

    Pretrained weights are fetched at the first image, and only if no checkpoint has brought them.
    """

    has_weights: Tensor
    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        cnn: str,
        vit: str = "",
        vit_blocks: Sequence[int] = (8, 12),
        pretrained: bool = True,
        freeze: bool = False,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        image_format: str,
    ) -> None:
        """
        Args:
            vit: if named, it gives strides 16 and 32 from `vit_blocks`, counted from 1.
            pixel_mean, pixel_std, image_format: how the input was prepared. It is converted to
                what each timm model expects.
        """
        super().__init__()
        self.names = cnn, vit
        self.vit_indices = [block - 1 for block in vit_blocks]
        self.fixed_statistics = pretrained or freeze
        self.is_bgr = image_format == "BGR"
        self.cnn, self.vit = self._create(pretrained=False)
        self.register_buffer("has_weights", torch.tensor(not pretrained))
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        self.requires_grad_(not freeze)

        channels = self.cnn.feature_info.channels()
        if self.vit is not None:
            channels += [self.vit.embed_dim * len(vit_blocks)] * 2
        self._out_features = list(_STRIDES)
        self._out_feature_strides = _STRIDES
        self._out_feature_channels = dict(zip(_STRIDES, channels, strict=True))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        ours = cfg.PANOPTIC_COMP.TIMM
        return {
            "cnn": ours.CNN,
            "vit": ours.VIT,
            "vit_blocks": ours.VIT_BLOCKS,
            "pretrained": ours.PRETRAINED,
            "freeze": ours.FREEZE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "image_format": cfg.INPUT.FORMAT,
        }

    def train(self, mode: bool = True) -> "TimmBackbone":
        # Detection batches are too small to improve on pretrained batch-norm statistics.
        super().train(mode and not self.fixed_statistics)
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not self.has_weights:
            self.fetch_weights()
        rgb = (images * self.pixel_std + self.pixel_mean) / 255
        rgb = rgb.flip(1) if self.is_bgr else rgb
        levels = list(self.cnn(_normalised(rgb, self.cnn)))
        if self.vit is not None:
            # Scaled so that one patch covers 16 input pixels.
            patch = self.vit.patch_embed.patch_size[0]
            size = [length // 16 * patch for length in rgb.shape[2:]]
            scaled = F.interpolate(_normalised(rgb, self.vit), size, mode="bilinear")
            blocks = self.vit.forward_intermediates(
                scaled, self.vit_indices, norm=True, intermediates_only=True
            )
            tokens = torch.cat(blocks, 1).contiguous(memory_format=torch.channels_last)
            levels += [tokens, F.avg_pool2d(tokens, 2)]
        return dict(zip(_STRIDES, levels, strict=True))

    def _create(self, pretrained: bool) -> tuple[Any, Any]:
        cnn_name, vit_name = self.names
        strides = list(_STRIDES.values())[: 2 if vit_name else 4]
        probe: Any = _create_model(cnn_name, features_only=True)
        offered = probe.feature_info.reduction()
        if not set(strides) <= set(offered):
            raise UserError(
                f"timm's {cnn_name} has features at strides {offered}, not {strides}. "
                "Name a CNN in PANOPTIC_COMP.TIMM.CNN; a ViT goes in PANOPTIC_COMP.TIMM.VIT."
            )
        # Negative indices hold for models whose default outputs skip their first stages.
        indices = [offered.index(stride) - len(offered) for stride in strides]
        cnn = _create_model(cnn_name, pretrained, features_only=True, out_indices=indices)
        if not vit_name:
            return cnn, None
        vit = _create_model(vit_name, pretrained, num_classes=0, dynamic_img_size=True)
        vit.prune_intermediate_layers(self.vit_indices)
        return cnn, vit

    @torch.no_grad()
    def fetch_weights(self) -> None:
        logger.info("Loading timm's weights for %s.", " and ".join(filter(None, self.names)))
        for ours, trained in zip((self.cnn, self.vit), self._create(pretrained=True), strict=True):
            if ours is not None:
                ours.load_state_dict(trained.state_dict())
        self.has_weights.fill_(True)


def _create_model(name: str, pretrained: bool = False, **options: Any) -> Any:
    import timm  # only here: it would add a second to the start of every command

    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (RuntimeError, OSError) as error:
        raise UserError(
            f'timm could not load "{name}": {error}\nCheck the name in PANOPTIC_COMP.TIMM and, '
            "for pretrained weights, that huggingface.co can be reached."
        ) from error


def _normalised(rgb: Tensor, model: nn.Module) -> Tensor:
    expected: Any = model.pretrained_cfg
    mean, std = (rgb.new_tensor(expected[key]).view(3, 1, 1) for key in ("mean", "std"))
    return ((rgb - mean) / std).contiguous(memory_format=torch.channels_last)
