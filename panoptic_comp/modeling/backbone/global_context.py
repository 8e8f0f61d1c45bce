"""UPSNet's global context: the top level's average, through a linear layer, joins its lateral."""

from detectron2.layers import Conv2d
from detectron2.modeling import FPN
from torch import Tensor, nn


def add_global_context(fpn: FPN) -> None:
    """The new layer starts at zero, where it changes nothing."""
    lateral = fpn.lateral_convs[0]
    (name,) = (name for name, child in fpn.named_children() if child is lateral)
    fpn.lateral_convs[0] = _LateralWithContext(lateral)
    setattr(fpn, name, fpn.lateral_convs[0])


class _LateralWithContext(Conv2d):
    def __init__(self, lateral: Conv2d) -> None:
        super().__init__(lateral.in_channels, lateral.out_channels, 1, norm=lateral.norm)
        self.weight, self.bias = lateral.weight, lateral.bias
        self.context = nn.Linear(lateral.in_channels, lateral.out_channels)
        for parameter in self.context.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.context(x.mean((2, 3)))[:, :, None, None]
