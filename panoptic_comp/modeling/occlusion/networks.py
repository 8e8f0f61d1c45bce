"""The networks behind the learned orders: SRM (Liu et al. 2019), OCFusion (Lazarow et al. 2020).

Shapes: N things, T thing classes, D channels, (h, w) cells of the image, k cells a side of a RoI.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from fvcore.nn import weight_init
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, flatten_cells
from panoptic_comp.modeling.losses import binary_cross_entropy, cross_entropy

ROI_SIDE = 14
# In an image, for training; and in one pass, for memory.
_MAX_PAIRS = 128


class Things(NamedTuple):
    """One image's masks, as the heads see them."""

    classes: Tensor  # (N,)
    masks: Tensor  # (N, h, w) bool
    rois: Tensor  # (N, D + 1, k, k): features, and the mask's probability
    pairs: Tensor  # (N, N) bool: which overlap enough to be ordered


class Truth(NamedTuple):
    ids: Tensor  # (N,) the object that each mask shows
    in_front: Tensor  # (N, N) bool
    labels: Tensor  # (h, w) thing classes, or -1


class SpatialRanking(nn.Module):
    """Sees one map of masks for each class, and says which class shows at each cell."""

    def __init__(self, num_things: int) -> None:
        super().__init__()
        width = max(num_things, 32)
        self.across = nn.Conv2d(num_things, width, (1, 7), padding=(0, 3))
        self.down = nn.Conv2d(width, num_things, (7, 1), padding=(3, 0))

    def forward(self, things: Things) -> Tensor:
        """(N, N) verdicts. A thing's rank is its class's mean softmax where it is contested."""
        maps = self._class_maps(things.classes, things.masks)
        probabilities = self._logits(maps)[0].softmax(0)
        contested = things.masks & (maps.sum(0) > 1)
        ranks = (probabilities[things.classes] * contested).sum((1, 2))
        ranks = ranks / contested.sum((1, 2)).clamp(min=1)
        return (ranks[:, None] - ranks) * (things.pairs & _differ(things.classes))

    def loss(self, things: Things, truth: Truth) -> Tensor:
        # One mask of each object, as there is in testing.
        first = ~(truth.ids[:, None] == truth.ids).tril(-1).any(1)
        maps = self._class_maps(things.classes[first], things.masks[first])
        return cross_entropy(self._logits(maps), truth.labels.where(maps.any(0), -1)[None])

    def _class_maps(self, classes: Tensor, masks: Tensor) -> Tensor:
        maps = torch.zeros(self.across.in_channels, *masks.shape[1:], device=masks.device)
        return maps.index_add_(0, classes, masks.float()).clamp_(max=1)

    def _logits(self, maps: Tensor) -> Tensor:
        return self.down(self.across(maps[None])).float()


class OcclusionClassifier(nn.Module):
    """OCFusion's head. Given `num_things` it is OCFusion+, which also sees the two classes."""

    def __init__(self, channels: int, conv_dim: int, fc_dim: int, num_things: int = 0) -> None:
        super().__init__()
        self.convs = conv_stack([2 * (channels + 1), conv_dim, conv_dim, conv_dim], kernel_size=3)
        self.reduce = nn.Conv2d(conv_dim, conv_dim, 3, stride=2, padding=1)
        self.dense = nn.Linear(conv_dim * (ROI_SIDE // 2) ** 2, fc_dim)
        # The dense layer's weights for two one-hot classes.
        self.classes = nn.Embedding(2 * num_things, fc_dim) if num_things else None
        self.output = nn.Linear(fc_dim, 1)
        weight_init.c2_msra_fill(self.reduce)
        weight_init.c2_xavier_fill(self.dense)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, things: Things) -> Tensor:
        """(N, N) verdicts, each from its pair in both orders."""
        logits = torch.zeros_like(things.pairs, dtype=torch.float32)
        for pairs in self._considered(things).nonzero().split(_MAX_PAIRS):
            logits[pairs[:, 0], pairs[:, 1]] = self._logits(things, pairs)
        return logits - logits.T

    def loss(self, things: Things, truth: Truth) -> Tensor:
        pairs = (truth.in_front & self._considered(things)).nonzero()
        pairs = pairs[torch.randperm(len(pairs))[:_MAX_PAIRS]]
        logits = self._logits(things, torch.cat([pairs, pairs.flip(1)]))
        is_front = torch.arange(len(logits), device=logits.device) < len(pairs)
        return binary_cross_entropy(logits, is_front)

    def _considered(self, things: Things) -> Tensor:
        return things.pairs if self.classes is None else things.pairs & _differ(things.classes)

    def _logits(self, things: Things, pairs: Tensor) -> Tensor:
        """Whether the first of each of the (P, 2) pairs is in front."""
        both = torch.cat([things.rois.index_select(0, rows) for rows in pairs.T], 1)
        hidden = self.dense(flatten_cells(F.relu(self.reduce(self.convs(both)))))
        if self.classes is not None:
            sides = torch.arange(2, device=pairs.device)
            hidden = hidden + self.classes(2 * things.classes[pairs] + sides).sum(1)
        return self.output(F.relu(hidden))[:, 0].float()


def _differ(classes: Tensor) -> Tensor:
    return classes[:, None] != classes
