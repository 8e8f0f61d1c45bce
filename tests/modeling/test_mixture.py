import numpy as np
import pytest
import torch

from panoptic_comp import UserError
from panoptic_comp.modeling.roi_heads.mixture import Mixture, default_components


@pytest.mark.parametrize("shift", [0, 300])
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_posteriors_match_scikit_learn(device, shift, mixed_precision):
    # Clusters that overlap, so that the posteriors are not all 0 or 1.
    samples = torch.randn(200 * 49, 16) + 0.5 * torch.randn(5, 16)[torch.randint(5, (200 * 49,))]
    samples += shift
    mixture = Mixture(5, 16)
    expected = mixture.fit(samples).predict_proba(samples.double().numpy())
    assert np.median(expected.max(1)) < 0.95

    box_features = samples.view(200, 7, 7, 16).permute(0, 3, 1, 2)
    with torch.autocast(device, enabled=mixed_precision):
        actual = mixture.to(device)(box_features.to(device))
    np.testing.assert_allclose(actual.permute(0, 2, 3, 1).reshape(-1, 5).cpu(), expected, atol=1e-4)


def test_a_dead_channel_and_repeated_vectors_keep_posteriors_right():
    samples = torch.cat([torch.randn(300, 8), torch.full((300, 8), 4.0)])
    samples[:, 0] = 0
    mixture = Mixture(3, 8)
    expected = mixture.fit(samples).predict_proba(samples.double().numpy())
    np.testing.assert_allclose(mixture(samples[:, :, None, None])[:, :, 0, 0], expected, atol=1e-3)


def test_an_unfitted_mixture_names_the_call_that_fits_it():
    with pytest.raises(UserError, match="fit_mixture"):
        Mixture(3, 8)(torch.zeros(1, 8, 7, 7))


def test_components_are_four_a_class_within_limits():
    assert [default_components(count) for count in (1, 80, 1000)] == [32, 320, 1024]
