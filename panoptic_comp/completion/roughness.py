"""Making exact masks look like a model's, with round corners, wavy edges and gaps between them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Roughness(NamedTuple):
    """How rough each of N samples is."""

    blur: Tensor  # (N,) a Gaussian's deviation in cells; 0 leaves the sample exact
    level: Tensor  # (N,) where the blurred mask is cut; above a half it shrinks
    waves: Tensor  # (N, 2, k, k) a coarse field that is added to the level

    def apply(self, masks: Tensor) -> Tensor:
        """(N, 1 or 2, S, S) bool. A mask that would lose much of its area stays exact."""
        cells = torch.arange(masks.shape[-1], device=masks.device)
        distances = (cells[:, None] - cells) / self.blur.clamp(min=0.1)[:, None, None, None]
        # The far tail is cut off, since subnormal numbers make a CPU very slow.
        kernels = (-0.5 * distances.clamp(-6, 6) ** 2).softmax(3)
        blurred = kernels @ masks.float() @ kernels.mT
        waves = F.interpolate(self.waves[:, : masks.shape[1]], len(cells), mode="bilinear")
        rough = blurred > (self.level[:, None, None, None] + waves).clamp(0.15, 0.85)
        survives = rough.sum((2, 3), keepdim=True) > 0.6 * masks.sum((2, 3), keepdim=True)
        return torch.where(survives, rough, masks)
