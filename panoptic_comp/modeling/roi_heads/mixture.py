"""The compositional model: a mixture of diagonal Gaussians (Sarkaar 2020, eq. 3.1 to 3.5).

Shapes: R RoIs, k cells a side, D channels, M components, P feature vectors.
"""

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from panoptic_comp.errors import UserError

_EM_TOLERANCE = 1e-3
# Added to each variance, as a share of the features' mean variance. Without it a component can
# close in on a few equal vectors, and fp32 cannot then compute its likelihood.
_VARIANCE_FLOOR = 1e-3
_CHUNK_ROWS = 8192


def default_components(num_things: int) -> int:
    return min(max(4 * num_things, 32), 1024)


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

    @property
    def is_fitted(self) -> bool:
        # A checkpoint with other channels loads the weights alone, so the variances decide.
        return bool(self.variances.all())

    def fit(self, features: Tensor, seed: int = 0, verbose: bool = False) -> GaussianMixture:
        """Run EM from a k-means start on (P, D) features, and return the fitted estimator."""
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
        return estimator

    def forward(self, features: Tensor) -> Tensor:
        """How much each part explains each lattice cell (eq. 3.5).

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
            # Centred first: fp32 loses the small differences between large squares.
            centre = self.weights @ self.means
            means, precisions = self.means - centre, 1 / self.variances
            # The log of pi * N(x) is linear in [x, x²], up to a constant that cancels.
            slopes = torch.cat([means * precisions, -0.5 * precisions], 1).T
            intercepts = self.weights.log() - 0.5 * (
                means.square() * precisions + self.variances.log()
            ).sum(1)
            chunks = []
            for chunk in cells.split(_CHUNK_ROWS):
                x = chunk.float() - centre
                chunks.append(_softmax(torch.addmm(intercepts, torch.cat([x, x * x], 1), slopes)))
        return torch.cat(chunks).view(count, height, width, len(self.weights)).permute(0, 3, 1, 2)


def _softmax(logits: Tensor) -> Tensor:
    """Most posteriors are vanishingly small. As denormal numbers they would slow down a CPU."""
    return (logits - logits.amax(1, keepdim=True)).clamp(min=-30).softmax(1)
