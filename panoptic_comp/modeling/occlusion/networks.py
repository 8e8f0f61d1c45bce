"""The networks behind the learned orders: SRM (Liu et al. 2019), OCFusion (Lazarow et al. 2020).

Shapes: B images, N things in each, D channels, (h, w) cells of the images, k cells a side of a RoI.
"""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from fvcore.nn import weight_init
from torch import Tensor, nn

from panoptic_comp.modeling.layers import conv_stack, flatten_cells
from panoptic_comp.modeling.losses import binary_cross_entropy, cross_entropy
from panoptic_comp.modeling.rois import take_rows
from panoptic_comp.modeling.sampling import highest, tickets
from panoptic_comp.ops.backends import on_valid_rows

ROI_SIDE = 14
# OCFusion looks at this many pairs of an image: random ones in training, and in testing those whose
# lower score is highest.
_TRAINING_PAIRS, _TESTING_PAIRS = 128, 256


class Things(NamedTuple):
    """A batch's masks, as the heads see them."""

    classes: Tensor  # (B, N)
    scores: Tensor  # (B, N), 0 for padding
    masks: Tensor  # (B, N, h, w) bool
    rois: Tensor  # (B * N, D + 1, k, k): features, and the mask's probability
    pairs: Tensor  # (B, N, N) bool: which overlap enough to be ordered
    frames: Tensor  # (B, 1, h, w) bool: the cells that are not padding


class Truth(NamedTuple):
    ids: Tensor  # (B, N) the object that each mask shows
    in_front: Tensor  # (B, N, N) bool
    labels: Tensor  # (B, h, w) thing classes, or -1


class SpatialRanking(nn.Module):
    """Sees one map of masks for each class, and says which class shows at each cell."""

    def __init__(self, num_things: int) -> None:
        super().__init__()
        width = max(num_things, 32)
        self.across = nn.Conv2d(num_things, width, (1, 7), padding=(0, 3))
        self.down = nn.Conv2d(width, num_things, (7, 1), padding=(3, 0))

    def forward(self, things: Things) -> Tensor:
        """(B, N, N) logits. A thing's rank is its class's mean softmax where it is contested."""
        maps = self._class_maps(things.classes, things.masks)
        probabilities = take_rows(self._logits(maps, things).softmax(1), things.classes)
        contested = things.masks & (maps.sum(1, keepdim=True) > 1)
        ranks = (probabilities * contested).sum((2, 3)) / contested.sum((2, 3)).clamp(min=1)
        return (ranks[:, :, None] - ranks[:, None]) * (things.pairs & _differ(things.classes))

    def loss(self, things: Things, truth: Truth) -> Tensor:
        # Each object gets one mask, as it does in testing.
        is_first = ~(truth.ids[:, :, None] == truth.ids[:, None]).tril(-1).any(2)
        maps = self._class_maps(things.classes, things.masks & is_first[..., None, None])
        return cross_entropy(self._logits(maps, things), truth.labels.where(maps.any(1), -1))

    def _class_maps(self, classes: Tensor, masks: Tensor) -> Tensor:
        channels = torch.arange(self.across.in_channels, device=masks.device)
        counts = (channels[:, None] == classes[:, None]).float() @ masks.flatten(2).float()
        return counts.clamp(max=1).unflatten(2, masks.shape[2:])

    def _logits(self, maps: Tensor, things: Things) -> Tensor:
        return self.down(self.across(maps) * things.frames).float()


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
        """(B, N, N) logits, each from its pair in both orders."""
        lower_scores = things.scores[:, :, None].minimum(things.scores[:, None])
        priorities = (lower_scores * self._considered(things)).triu(1).flatten(1)
        cells, is_real = highest(priorities, _TESTING_PAIRS)
        pairs = _pairs_at(cells, things)
        both = partial(self._both_orders, things)
        forward, backward = on_valid_rows(both, is_real.flatten(), pairs)
        logits = torch.zeros_like(priorities).scatter(1, cells, (forward - backward).view_as(cells))
        logits = logits.view_as(things.pairs)
        return logits - logits.mT

    def loss(self, things: Things, truth: Truth) -> Tensor:
        is_example = (truth.in_front & self._considered(things)).flatten(1)
        cells, is_real = highest(tickets(is_example), _TRAINING_PAIRS)
        logits = torch.cat(self._both_orders(things, _pairs_at(cells, things)[is_real.flatten()]))
        is_front = torch.arange(len(logits), device=logits.device) < len(logits) // 2
        return binary_cross_entropy(logits, is_front)

    def _considered(self, things: Things) -> Tensor:
        return things.pairs if self.classes is None else things.pairs & _differ(things.classes)

    def _both_orders(self, things: Things, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Whether the first of each of the (P, 2) pairs is in front, and whether the second is."""
        pairs = torch.cat([pairs, pairs.flip(1)])
        both = torch.cat([things.rois.index_select(0, rows) for rows in pairs.unbind(1)], 1)
        hidden = self.dense(flatten_cells(F.relu(self.reduce(self.convs(both)))))
        if self.classes is not None:
            sides = torch.arange(2, device=pairs.device)
            hidden = hidden + self.classes(2 * things.classes.flatten()[pairs] + sides).sum(1)
        forward, backward = self.output(F.relu(hidden)).float().view(2, pairs.shape[0] // 2)
        return forward, backward


def _pairs_at(cells: Tensor, things: Things) -> Tensor:
    """(B * P, 2) rows of `things.rois`, from (B, P) cells of the flattened N x N matrices."""
    batch, count = things.classes.shape
    starts = count * torch.arange(batch, device=cells.device)[:, None]
    return torch.stack([starts + cells // count, starts + cells % count], 2).flatten(0, 1)


def _differ(classes: Tensor) -> Tensor:
    return classes[:, :, None] != classes[:, None]
