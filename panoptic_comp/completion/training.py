"""Training the completion network against the clock."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from panoptic_comp.completion.crops import CONTACT, OUTSIDE, ROLE, SUBJECT
from panoptic_comp.completion.network import DEGREE_BOUNDS, CompletionNetwork, Logits
from panoptic_comp.completion.occlusions import Occlusions, Samples
from panoptic_comp.completion.shapes import Layout, Shape


@dataclass
class Examples:
    """All that a dataset teaches."""

    shapes: list[Shape] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    true_samples: list[Samples] = field(default_factory=list)  # one for each true amodal mask


def train_network(
    class_names: Sequence[str], examples: Examples, seconds: float, device: str, batch_size: int
) -> CompletionNetwork:
    """A new network, in three stages: on all shapes, on the surely whole, and on rough masks."""
    network = CompletionNetwork(class_names).to(device)
    occlusions = Occlusions(examples.shapes, examples.layouts, device)
    rough_share, occlusions.rough_share = occlusions.rough_share, 0
    fit(network, mixed_batches(occlusions, examples, batch_size), 0.5 * seconds, 3e-3)
    drop_doubtful_shapes(network, occlusions, 0.3)
    fit(network, mixed_batches(occlusions, examples, batch_size), 0.2 * seconds, 1.5e-3)
    occlusions.rough_share = rough_share
    _fine_tune(network, mixed_batches(occlusions, examples, min(batch_size, 32)), 0.3 * seconds)
    return network


def _fine_tune(network: CompletionNetwork, batches: Iterator[Samples], seconds: float) -> None:
    """Train on small batches, then go halfway back, which keeps most of what was known before."""
    earlier = [parameter.detach().clone() for parameter in network.parameters()]
    fit(network, batches, seconds, 3e-4, keep_statistics=True)
    with torch.no_grad():
        for parameter, before in zip(network.parameters(), earlier, strict=True):
            parameter.lerp_(before, 0.5)


def mixed_batches(occlusions: Occlusions, examples: Examples, size: int) -> Iterator[Samples]:
    """Made-up samples and true ones, whose share nears a half as their number grows."""
    true_samples = examples.true_samples
    count = math.ceil(size / 2 * len(true_samples) / (len(true_samples) + 100))
    rng = np.random.default_rng(0)
    for samples in occlusions.batches(size - count):
        if count:
            true = Samples.join([true_samples[i] for i in rng.choice(len(true_samples), count)])
            if rng.random() < 0.5:
                true = Samples(*(values.flip(-1) for values in true))
            samples = Samples.join([samples, true.to(occlusions.device)])
        yield samples


def completion_loss(logits: Logits, samples: Samples) -> Tensor:
    roles, hidden = samples.planes[:, ROLE], samples.hidden.float()
    visible = (roles == SUBJECT).float()
    hidden_area, visible_area = hidden.sum((1, 2)), visible.sum((1, 2))
    whole_area = (hidden_area + visible_area).clamp(min=1)
    degree = sum((hidden_area / whole_area > bound).long() for bound in DEGREE_BOUNDS)
    assert isinstance(degree, Tensor)
    degree_loss = F.cross_entropy(logits.degree, degree)

    # Each degree of occlusion has its own map, which learns only from samples of that degree.
    chosen = torch.where(degree[:, None, None] == 2, logits.hidden[:, 1], logits.hidden[:, 0])
    may_hide = (roles != SUBJECT) & (roles != OUTSIDE)
    entropy = F.binary_cross_entropy_with_logits(chosen, hidden, may_hide, reduction="none")
    probability = chosen.sigmoid() * may_hide
    common = (probability * hidden).sum((1, 2))
    iou = common / (probability.sum((1, 2)) + hidden_area - common).clamp(min=1)
    # Cells are counted against the subject's area, so that thin things weigh as much as others.
    mask_loss = ((entropy.sum((1, 2)) / (whole_area + 50) + 1 - iou) * (degree > 0)).mean()

    telling = order_cells(samples)
    entropy = F.softplus(-logits.in_front * samples.in_front) * telling
    order_loss = (entropy.sum((1, 2)) / (telling.sum((1, 2)) + 10)).mean()
    return mask_loss + 0.5 * degree_loss + order_loss


def order_cells(samples: Samples) -> Tensor:
    """(N, S, S): 1 where a thing whose order is known meets the subject or hides it."""
    visible = (samples.planes[:, ROLE, None] == SUBJECT).float()
    near = F.max_pool2d(visible, CONTACT, 1, CONTACT // 2)[:, 0]
    return near.maximum(samples.hidden) * samples.in_front.abs()


def fit(
    network: CompletionNetwork,
    batches: Iterator[Samples],
    seconds: float,
    learning_rate: float,
    keep_statistics: bool = False,
) -> int:
    """Train for `seconds`, and return the number of samples seen.

    With `keep_statistics`, batch normalisation keeps its statistics, as small batches need.
    """
    start, seen = time.monotonic(), 0
    device = network.position.device.type
    network.train(not keep_statistics).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.98), weight_decay=0.02, fused=device == "cuda"
    )
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    with tqdm(desc="Learning to complete", total=1, bar_format=bar_format) as bar:
        while (progress := (time.monotonic() - start) / seconds) < 1:
            schedule = min((progress + 0.002) / 0.05, math.sqrt(1 - progress) * (1 - progress / 2))
            optimizer.param_groups[0]["lr"] = learning_rate * schedule
            samples = next(batches)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                logits = network.logits(samples.planes)
            loss = completion_loss(logits, samples)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            seen += len(samples.planes)
            if progress > bar.n + 0.02:
                bar.set_postfix(loss=f"{loss.item():.3f}", samples=seen, refresh=False)
                bar.update(progress - bar.n)
        bar.update(1 - bar.n)
    network.eval()
    return seen


@torch.no_grad()
def drop_doubtful_shapes(network: CompletionNetwork, occlusions: Occlusions, share: float) -> None:
    """Stop drawing the `share` of each class's shapes that look most hidden when they stand alone.

    A thing that touches no other is often hidden all the same, by stuff or something unlabelled.
    """
    shapes = torch.arange(len(occlusions.codes), device=occlusions.device)
    degrees = [network.logits(occlusions.alone(part)).degree for part in shapes.split(64)]
    doubt = torch.cat(degrees).softmax(1)[:, 2]
    kept = torch.ones_like(occlusions.is_cut)
    for code in occlusions.codes.unique():
        members = occlusions.codes == code
        kept[members] = doubt[members] <= doubt[members].quantile(1 - share, interpolation="higher")
    occlusions.use(kept)
