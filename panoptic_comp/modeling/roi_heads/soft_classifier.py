"""The end-to-end form of the thesis's classifier, which it names as future work.

Shapes: R RoIs, k cells a side, D channels, M components, K thing classes.
"""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from panoptic_comp.modeling.layers import dense_stack, flatten_cells, weighted_mean
from panoptic_comp.modeling.roi_heads.mixture import log_joint

# Log-likelihoods grow with D, so the temperature is D over this. Unsoftened, posteriors are
# nearly one-hot, and throw information away.
_SHARPNESS = 12
_MIN_LOG_VARIANCE = -4
# Posteriors are small beside the features that they are joined to.
_POSTERIOR_GAIN = 4
_VOTE_DIM = 256


class SoftMixture(nn.Module):
    """Diagonal Gaussians that start at random, and are trained with the rest of the model.

    They describe normalised features, so the backbone is free to change its scale.
    """

    def __init__(self, components: int, channels: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(torch.zeros(components))
        self.means = nn.Parameter(0.5 * torch.randn(components, channels))
        self.log_variances = nn.Parameter(torch.zeros(components, channels))

    def forward(self, features: Tensor, temperature: float = 1) -> Tensor:
        """(R, D, k, k) features to (R, M, k, k) posteriors, in fp32."""
        return (self._log_joint(features) / temperature).softmax(3).permute(0, 3, 1, 2)

    def loss(self, features: Tensor) -> Tensor:
        """The negative log-likelihood of a channel. It does EM's work, and moves no feature."""
        return -self._log_joint(features.detach()).logsumexp(3).sum() / max(features.numel(), 1)

    def _log_joint(self, features: Tensor) -> Tensor:
        """(R, k, k, M): the log of pi * N(x), less its constant."""
        with torch.autocast(features.device.type, enabled=False):
            x = F.layer_norm(features.permute(0, 2, 3, 1).float(), features.shape[1:2])
            log_variances = self.log_variances.clamp(min=_MIN_LOG_VARIANCE)
            return log_joint(x, self.log_weights.log_softmax(0), self.means, log_variances)


class SoftCompositionalClassifier(nn.Module):
    """Sees the features beside the posteriors, and adds the vote of the foreground cells."""

    def __init__(
        self, input_shape: ShapeSpec, *, num_classes: int, components: int, fc_dims: Sequence[int]
    ) -> None:
        super().__init__()
        cells, width = input_shape.height * input_shape.width, input_shape.channels + components
        self.mixture = SoftMixture(components, input_shape.channels)
        self.dense = dense_stack([cells * width, *fc_dims], num_classes + 1, output_std=0.002)
        self.deltas = dense_stack(fc_dims[-1:], 4, output_std=0.002)
        self.attention = dense_stack(fc_dims[-1:], cells, output_std=0.002)
        self.vote = dense_stack([width, _VOTE_DIM], num_classes + 1, output_std=0.01)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (R, D, k, k): (R, K + 1) class logits, (R, k, k) attention logits, (R, 4) deltas."""
        posteriors = self.mixture(features, temperature=features.shape[1] / _SHARPNESS)
        cells = torch.cat([features, _POSTERIOR_GAIN * posteriors], 1)
        *layers, classify = self.dense
        hidden = reduce(lambda x, layer: layer(x), layers, flatten_cells(cells))
        attention = self.attention(hidden).view(-1, *features.shape[2:]).float()
        vote = self.vote(weighted_mean(cells, attention.sigmoid()))
        return classify(hidden).float() + vote, attention, self.deltas(hidden).float()
