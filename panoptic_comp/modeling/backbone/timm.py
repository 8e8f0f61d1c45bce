"""A timm CNN under Detectron2's FPN, alone or beside a ViT."""

import logging
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, FPN, Backbone
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import Tensor

from panoptic_comp.errors import UserError
from panoptic_comp.modeling.backbone.global_context import add_global_context
from panoptic_comp.modeling.backbone.revisions import pinned_source
from panoptic_comp.ops.cpu_products import fast_cpu_products

logger = logging.getLogger(__name__)

_STRIDES = {"res2": 4, "res3": 8, "res4": 16, "res5": 32}
TOKENS = "tokens"  # among the pyramid's features, for the linear probe


@BACKBONE_REGISTRY.register()
def build_timm_fpn_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> FPN:
    has_probe = cfg.PANOPTIC_COMP.TIMM.VIT and cfg.PANOPTIC_COMP.RESCORING.PROBE_WEIGHT
    fpn = (FPNWithTokens if has_probe else FPN)(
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


class FPNWithTokens(FPN):
    """Also gives the ViT's tokens, which a stock FPN drops once it has read them."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        levels = self.bottom_up(images)
        parts = {**vars(self), "top_block": self.top_block, "bottom_up": lambda _: levels}
        return {**FPN.forward(SimpleNamespace(**parts), images), TOKENS: levels["res4"]}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {**super().output_shape(), TOKENS: self.bottom_up.output_shape()["res4"]}


class TimmBackbone(Backbone):
    """Gives `res2` to `res5`, at strides 4 to 32.

    Pretrained weights are fetched before the first image, unless a checkpoint has brought them.
    """

    has_weights: Tensor
    statistics: Tensor  # (3, 2, 3): the mean and std of our input, the CNN's and the ViT's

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
        expected = [(self.cnn if m is None else m).pretrained_cfg for m in (self.cnn, self.vit)]
        statistics = [[pixel_mean, pixel_std], *([one["mean"], one["std"]] for one in expected)]
        self.register_buffer("statistics", torch.tensor(statistics), False)
        self._idle = _idle_parameters(self.cnn, cnn)
        self.requires_grad_(not freeze)
        if pretrained:
            self.register_forward_pre_hook(_fetch_first)
        self.register_load_state_dict_post_hook(_stop_waiting)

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

    @property
    def awaits_weights(self) -> bool:
        return _fetch_first in self._forward_pre_hooks.values()

    def train(self, mode: bool = True) -> "TimmBackbone":
        # Detection batches are too small to improve on pretrained batch-norm statistics.
        super().train(mode and not self.fixed_statistics)
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        (mean, std), for_cnn, for_vit = self.statistics[..., None, None]
        rgb = (images * std + mean) / 255
        rgb = rgb.flip(1) if self.is_bgr else rgb
        levels = list(self.cnn(_normalised(rgb, *for_cnn)))
        if self._idle and levels[0].requires_grad:
            # DDP waits for a gradient of every parameter, so those that feed nothing get zeros.
            idle = [self.cnn.get_parameter(name).reshape(-1)[:1] for name in self._idle]
            levels[0] = levels[0] + 0 * torch.cat(idle).sum()
        if self.vit is not None:
            # The image is scaled so that one patch covers 16 input pixels.
            patch = self.vit.patch_embed.patch_size[0]
            size = [length // 16 * patch for length in rgb.shape[2:]]
            scaled = F.interpolate(_normalised(rgb, *for_vit), size, mode="bilinear")
            with fast_cpu_products(scaled):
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
        _stop_waiting(self)


def _fetch_first(backbone: TimmBackbone, _: Any) -> None:
    """A stock model calls nothing but the backbone's `forward`, so this hook runs before it."""
    backbone.fetch_weights()


def _stop_waiting(backbone: TimmBackbone, _: Any = None) -> None:
    hooks = backbone._forward_pre_hooks
    if backbone.has_weights:
        for key in [key for key, hook in hooks.items() if hook is _fetch_first]:
            del hooks[key]


def _idle_parameters(cnn: Any, name: str) -> list[str]:
    """Those of later stages, which some of timm's models keep though their outputs are unused."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            levels = cnn.eval()(torch.zeros(1, 3, 64, 96))
            if [level.shape[1] for level in levels] != cnn.feature_info.channels():
                raise ValueError("its features do not have their channels first")
            names, parameters = zip(*cnn.named_parameters(), strict=True)
            total = torch.stack([level.sum() for level in levels]).sum()
            gradients = torch.autograd.grad(total, parameters, allow_unused=True)
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"timm's {name} is no CNN for images of any size: {str(error).splitlines()[0]}\n"
            "Name one such as resnet50 or convnext_tiny in PANOPTIC_COMP.TIMM.CNN. A plain ViT "
            "goes in PANOPTIC_COMP.TIMM.VIT."
        ) from error
    cnn.train()
    return [name for name, gradient in zip(names, gradients, strict=True) if gradient is None]


def _create_model(name: str, pretrained: bool = False, **options: Any) -> Any:
    import timm  # only here: it would add a second to the start of every command

    try:
        source = pinned_source(name)
        return timm.create_model(
            name, pretrained=pretrained, pretrained_cfg_overlay=source, **options
        )
    except (RuntimeError, OSError, TypeError) as error:
        raise UserError(
            f'timm could not load "{name}": {error}\nCheck the name in PANOPTIC_COMP.TIMM and, '
            "for pretrained weights, that huggingface.co can be reached."
        ) from error


def _normalised(rgb: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((rgb - mean) / std).contiguous(memory_format=torch.channels_last)
