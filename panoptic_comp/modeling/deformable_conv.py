"""The deformable conv of our semantic heads and ResNet stages."""

from typing import Any

from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.ops.deform_conv import deform_conv


class DeformableConv(nn.Module):
    """Takes over the parameters, norm and activation of a Detectron2 `Conv2d` or `DeformConv`."""

    # On CUDA, False chooses Detectron2's op in place of the Triton kernel.
    use_triton = True

    def __init__(self, conv: Any, predicts_offsets: bool = True) -> None:
        """Predicted offsets start at zero, so the layer starts as the plain conv."""
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        if predicts_offsets:
            self.offset = nn.Conv2d(conv.in_channels, 18, 3, padding=1)
            for parameter in self.offset.parameters():
                nn.init.zeros_(parameter)
        self.norm, self.activation = conv.norm, conv.activation
        self.geometry = conv.stride[0], conv.padding[0], conv.dilation[0]

    def forward(self, x: Tensor, offset: Tensor | None = None) -> Tensor:
        offset = self.offset(x) if offset is None else offset
        x = deform_conv(x, offset, self.weight, *self.geometry, use_triton=self.use_triton)
        x = x if self.bias is None else x + self.bias.to(x.dtype)[:, None, None]
        x = x if self.norm is None else self.norm(x)
        return x if self.activation is None else self.activation(x)


def choose_deform_conv(model: nn.Module, name: str) -> None:
    """Apply PANOPTIC_COMP.DEFORM_CONV."""
    if name not in ("auto", "detectron2"):
        raise UserError(f'PANOPTIC_COMP.DEFORM_CONV is "{name}". Choose auto or detectron2.')
    for module in model.modules():
        if isinstance(module, DeformableConv):
            module.use_triton = name == "auto"
