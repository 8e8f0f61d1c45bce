"""The compositional model: a mixture of diagonal Gaussians (Sarkaar 2020, eq. 3.1 to 3.5).

Shapes: R RoIs, k cells a side, D channels, M components, P feature vectors.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from panoptic_comp.errors import UserError
from panoptic_comp.ops import backends
from panoptic_comp.ops.cpu_products import linear

_EM_TOLERANCE = 1e-3
# Added to each variance, as a share of the features' mean variance. Without it a component can
# close in on a few equal vectors, and fp32 cannot then compute its likelihood.
_VARIANCE_FLOOR = 1e-3
# A CPU takes this many cells at a time, to stay in its cache.
_CHUNK_ROWS = 8192


def default_components(num_things: int) -> int:
    return min(max(4 * num_things, 32), 1024)


def log_joint(x: Tensor, log_weights: Tensor, means: Tensor, log_variances: Tensor) -> Tensor:
    """(..., M): the log of pi * N(x) for (..., D) vectors, less its constant (eq. 3.3 and 3.4).

    It is linear in [x, x²], so one matrix product gives it.
    """
    precisions = (-log_variances).exp()
    slopes = torch.cat([means * precisions, -0.5 * precisions], 1)
    intercepts = log_weights - 0.5 * (means.square() * precisions + log_variances).sum(1)
    return linear(torch.cat([x, x * x], -1), slopes, intercepts)


class Mixture(nn.Module):
    """Its parameters are buffers: they are saved with the model, and not trained."""

    weights: Tensor  # (M,) pi
    means: Tensor  # (M, D) mu
    variances: Tensor  # (M, D) the diagonal of Sigma

    def __init__(self, components: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(components))
        self.register_buffer("means", torch.zeros(components, channels))
        self.register_buffer("variances", torch.zeros(components, channels))
        self.is_fitted = False
        self.register_load_state_dict_post_hook(_note_fit)

    def fit(self, features: Tensor, seed: int = 0, verbose: bool = False) -> Any:
        """Run EM from a k-means start on (P, D) features, and return the fitted estimator."""
        from sklearn.mixture import GaussianMixture  # importing it would slow every start-up

        samples = features.cpu().numpy().astype(np.float64)
        estimator = GaussianMixture(
            len(self.weights),
            covariance_type="diag",
            init_params="kmeans",
            tol=_EM_TOLERANCE,
            reg_covar=_VARIANCE_FLOOR * samples.var(0).mean(),
            max_iter=300,
            random_state=seed,
            verbose=int(verbose),
        ).fit(samples)
        self.weights.copy_(torch.from_numpy(estimator.weights_))
        self.means.copy_(torch.from_numpy(estimator.means_))
        self.variances.copy_(torch.from_numpy(estimator.covariances_))
        _note_fit(self)
        return estimator

    def forward(self, features: Tensor) -> Tensor:
        """How much each part explains each cell of a RoI (eq. 3.5).

        Args:
            features: (R, D, k, k) RoI features.

        Returns:
            (R, M, k, k) in fp32, summing to one over M.
        """
        if not self.is_fitted:
            raise UserError(
                "The mixture of CompositionalROIHeads is not fitted. Before training, call "
                "panoptic_comp.fit_mixture(cfg, model); to predict, load a trained checkpoint."
            )
        count, channels, height, width = features.shape
        cells = features.permute(0, 2, 3, 1).reshape(-1, channels)
        with torch.autocast(features.device.type, enabled=False):
            # The features are centred, or fp32 would lose the differences between large squares.
            centre = self.weights @ self.means
            parts = self.weights.log(), self.means - centre, self.variances.log()
            chunks = cells.split(_CHUNK_ROWS) if backends.is_on_host(cells) else [cells]
            found = [_softmax(log_joint(chunk.float() - centre, *parts)) for chunk in chunks]
        posteriors = torch.cat(found) if len(found) > 1 else found[0]
        return posteriors.view(count, height, width, len(self.weights)).permute(0, 3, 1, 2)


def _note_fit(mixture: Mixture, _: Any = None) -> None:
    # A checkpoint with other channels loads the weights alone, so the variances decide.
    mixture.is_fitted = bool(mixture.variances.all())


def _softmax(logits: Tensor) -> Tensor:
    """Most posteriors are vanishingly small. As denormal numbers they would slow down a CPU."""
    if backends.is_on_host(logits):
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=-30)
    return logits.softmax(1)
