from collections import Counter
from itertools import count, islice

import pytest
import torch
from detectron2.modeling import build_model

from panoptic_comp.training.own_data.feature_cache import FeatureCache
from tests.helpers import RECOMMENDED, tiny_config

STEPS = 40


@pytest.fixture
def network(labels):
    return build_model(tiny_config(labels, *RECOMMENDED, "PANOPTIC_COMP.TIMM.FREEZE", True)).train()


def run(network, cache):
    """Each step's views and features, and how often the backbone ran."""
    backbone, steps, calls = network.backbone.bottom_up, [], []
    backbone.cnn.register_forward_hook(lambda *_: calls.append(1))
    loader = (
        [{"image": torch.rand(3, 32, width), "number": (n, width)} for width in (32, 64)]
        for n in count()
    )
    with cache.serving(network, lambda: batch):
        for batch in islice(cache.batches(loader, 4, lambda: len(steps) / STEPS), STEPS):
            steps.append((batch, backbone(network.to_batch(batch)[0])))
            assert cache.size <= cache.limit
    return steps, len(calls)


def test_the_backbone_sees_each_view_once_and_its_features_stay_with_it(network):
    steps, calls = run(network, FeatureCache(1e9))
    assert calls == len({view["number"] for batch, _ in steps for view in batch}) == 2 * 14
    for batch, features in steps[-3:]:
        for row, view in enumerate(batch):
            for name, alone in network.backbone.bottom_up(view["image"][None]).items():
                own = features[name][row, :, :, : alone.shape[3]]
                torch.testing.assert_close(own, alone[0], rtol=2e-3, atol=1e-5)


def test_a_full_cache_is_emptied_for_new_views(network):
    steps, calls = run(network, FeatureCache(150e3))
    uses = Counter(view["number"] for batch, _ in steps for view in batch)
    assert max(uses.values()) > 1
    assert calls == len(uses) > 150e3 / (3 * 32 * 32 * 4)


def test_without_room_no_view_is_repeated(network):
    steps, calls = run(network, FeatureCache(0))
    assert calls == len({view["number"] for batch, _ in steps for view in batch}) == 2 * STEPS
