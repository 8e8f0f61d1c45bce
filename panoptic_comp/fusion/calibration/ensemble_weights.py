"""A weight for each model and class, on the semantic logits (Chen et al. 2019, 1.3).

Shapes: P pixels, M models, C semantic channels.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.fusion.canvas import semantic_positions
from panoptic_comp.ops.arrays import like
from panoptic_comp.ops.resample import resample
from panoptic_comp.structures import Evidence, Panoptic

# An image is sampled on a grid with this many points a side.
_GRID = 16
# Draws the weights of rare classes toward equal ones. It is set against the loss of whole images.
_PULL = 1.0


def sample_pixels(
    members: Sequence[Evidence], truth: Panoptic, channel_of_class: np.ndarray
) -> tuple[Tensor, Tensor]:
    """(P, M, C) logits and (P,) true channels, at labelled pixels."""
    logits = torch.stack([_on_grid(member) for member in members])
    ys, xs = (((np.arange(_GRID) + 0.5) * side / _GRID).astype(int) for side in truth.ids.shape)
    places = truth.positions(truth.ids[np.ix_(ys, xs)]).ravel()
    labels = torch.from_numpy(np.append(-1, channel_of_class[truth.classes()])[places])
    return logits.flatten(2).permute(2, 0, 1).cpu()[labels >= 0], labels[labels >= 0]


def _on_grid(evidence: Evidence) -> Tensor:
    logits = evidence.semantic_logits
    ys, xs = (like(positions, logits) for positions in semantic_positions(evidence, (_GRID, _GRID)))
    return resample(logits, ys, xs)


@torch.enable_grad()
def fit_weights(logits: Tensor, labels: Tensor) -> Tensor:
    """(M, C) weights whose sum of the (P, M, C) logits has the least cross-entropy."""
    equal = torch.full(logits.shape[1:], 1 / logits.shape[1])
    weights = equal.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        fit = F.cross_entropy((logits * weights).sum(1), labels, reduction="sum") / _GRID**2
        total = fit + _PULL * (weights - equal).square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return weights.detach()
