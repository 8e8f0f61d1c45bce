"""Adapting the shipped network to a user's shapes, where that is shown to help."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from panoptic_comp.completion.completer import HIDDEN_THRESHOLD
from panoptic_comp.completion.crops import OUTSIDE, ROLE, SUBJECT, class_codes
from panoptic_comp.completion.examples import add_examples
from panoptic_comp.completion.network import FILE_NAME, CompletionNetwork, load_network
from panoptic_comp.completion.occlusions import Occlusions, Samples
from panoptic_comp.completion.training import (
    Examples,
    drop_doubtful_shapes,
    fit,
    mixed_batches,
    order_cells,
)
from panoptic_comp.data.dataset import Dataset

logger = logging.getLogger(__name__)

# With fewer shapes to learn from, or to test on, no gain could be trusted.
_MIN_SHAPES = 10
_MAX_TEST_SAMPLES = 4096
# The shares of the time that reading, and each of the two tests, may take.
_READING, _TESTING = 0.15, 0.15
_LEARNING_RATE = 1.5e-4


def adapt(dataset: Dataset, run: Path, seconds: float, device: str = "cpu") -> bool:
    """Fine-tune for about `seconds` in all, and say whether `run` got a network of its own.

    It gets one only if that beats the shipped network on images that it was not trained on.
    """
    start = time.monotonic()
    network = load_network().to(device)
    network.add_classes(dataset.categories.thing_names)
    training, held_out = _read(dataset, network, _READING * seconds, _shape_limit(seconds, device))
    if min(len(training.shapes), len(held_out.shapes)) < _MIN_SHAPES:
        logger.info("Completion keeps the shipped model: too few whole shapes to adapt it to.")
        return False

    batch_size = 16 if device == "cpu" else 128
    occlusions = Occlusions(training.shapes, training.layouts, device)
    drop_doubtful_shapes(network, occlusions, 0.2)
    test_start = time.monotonic()
    tests, before = [], []
    for samples, subjects in _test_batches(network, held_out, batch_size, device):
        tests.append((samples, subjects))
        before.append(_scores(network, samples))
        if time.monotonic() > test_start + _TESTING * seconds:
            break
    now = time.monotonic()
    left = start + seconds - now - min(now - test_start, _TESTING * seconds)
    if left <= 0:
        logger.info("Completion keeps the shipped model: there is no time to adapt it.")
        return False
    batches = mixed_batches(occlusions, training, batch_size)
    fit(network, batches, left, _LEARNING_RATE, keep_statistics=True)

    old = torch.cat(before).cpu().numpy()
    new = torch.cat([_scores(network, samples) for samples, _ in tests]).cpu().numpy()
    helps = _is_gain(new - old, torch.cat([subjects for _, subjects in tests]).cpu().numpy())
    if helps:
        network.save(run / FILE_NAME)
    logger.info(
        "Adapting completion took its IoU on held-out shapes from %.1f to %.1f. %s",
        100 * old[:, 0].mean(),
        100 * new[:, 0].mean(),
        "The run keeps its own." if helps else "That is no sure gain: the shipped model stays.",
    )
    return helps


def _shape_limit(seconds: float, device: str) -> float:
    """Each shape costs a pass of the network, and a short training sees few of them anyway."""
    return 4 * _MIN_SHAPES + seconds * (15 if device == "cpu" else 500)


def _read(
    dataset: Dataset, network: CompletionNetwork, seconds: float, shape_limit: float
) -> tuple[Examples, Examples]:
    """Training and held-out examples, from as many images as the time allows."""
    deadline = time.monotonic() + seconds
    codes = class_codes(dataset.categories, network.class_names)
    # The last names are held out together, as copies of a photograph and frames sort together.
    records = sorted(dataset.records, key=lambda record: record["name"])
    training, held_out = Examples(), Examples()
    for index in np.random.default_rng(0).permutation(len(records)):
        if time.monotonic() > deadline or len(training.shapes + held_out.shapes) > shape_limit:
            break
        examples = training if index < 0.7 * len(records) else held_out
        add_examples(examples, records[index], dataset.categories, codes)
    return training, held_out


def _test_batches(
    network: CompletionNetwork, held_out: Examples, size: int, device: str
) -> Iterator[tuple[Samples, Tensor]]:
    """Samples, with a number for each one's subject. They are true ones if there are enough."""
    if len(held_out.true_samples) >= 2 * _MIN_SHAPES:
        true = Samples.join(held_out.true_samples[:_MAX_TEST_SAMPLES]).to(device)
        yield from zip(true.split(size), torch.arange(len(true.planes)).split(size), strict=True)
        return
    occlusions = Occlusions(held_out.shapes, held_out.layouts, device, seed=1)
    drop_doubtful_shapes(network, occlusions, 0.2)
    occlusions.weights[occlusions.is_geometric] = 0
    for _ in range(_MAX_TEST_SAMPLES // size):
        yield occlusions.draw(size)


@torch.no_grad()
def _scores(network: CompletionNetwork, samples: Samples) -> Tensor:
    """(N, 2): the IoU of the whole mask, and the share of the order's cells that are right."""
    probability, in_front = network(samples.planes).unbind(1)
    roles = samples.planes[:, ROLE]
    predicted = (roles == SUBJECT) | ((probability > HIDDEN_THRESHOLD) & (roles != OUTSIDE))
    true = (roles == SUBJECT) | samples.hidden
    iou = (predicted & true).sum((1, 2)) / (predicted | true).sum((1, 2)).clamp(min=1)
    cells = order_cells(samples)
    right = ((in_front * samples.in_front > 0) * cells).sum((1, 2)) / cells.sum((1, 2)).clamp(min=1)
    return torch.stack([iou, right], 1)


def _is_gain(changes: np.ndarray, subjects: np.ndarray) -> bool:
    """Whether the IoU rose by two standard errors, and the order did not fall by one."""
    # Samples of one shape are not independent, so each shape counts once.
    means = np.array([changes[subjects == subject].mean(0) for subject in np.unique(subjects)])
    if len(means) < _MIN_SHAPES:
        return False
    iou, order = means.mean(0)
    iou_error, order_error = means.std(0, ddof=1) / np.sqrt(len(means))
    return bool(iou > 2 * iou_error and order >= -order_error)
