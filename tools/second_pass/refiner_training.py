"""Training a refiner on a first pass that is computed once and kept on disk."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from tqdm import tqdm, trange

from panoptic_comp import UPSNet
from panoptic_comp.modeling.refinement.losses import refiner_losses
from panoptic_comp.modeling.refinement.neighbours import Candidates
from panoptic_comp.modeling.refinement.refiner import Refiner, View
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.cpu_products import fast_cpu_products

_IMAGES_PER_STEP, _WARMUP_STEPS = 2, 40
_MUON_RATE, _ADAM_RATE = 0.003, 0.002
# Each image has one view, so noise on the features stands in for augmentation.
_NOISE = 0.15
# An image is drawn once more if it has this many classes, and once more for this many things.
_MANY_CLASSES, _MANY_THINGS = 4, 12
# An image with fewer detections than this counts for less.
_FULL_SAMPLE = 24


class FirstPass(NamedTuple):
    pixels: Tensor
    pyramid: list[tuple[Tensor, Tensor]]  # 8-bit levels, with each channel's scale
    semantic: Tensor | None
    candidates: Candidates
    things: Instances
    labels: Tensor


@torch.no_grad()
def first_pass(model: UPSNet, inputs: dict[str, Any]) -> FirstPass:
    network, (images, sizes) = model.network(), model.to_batch([inputs])
    assert network.refiner is not None and network.proposal_generator is not None
    with torch.autocast("cpu", torch.bfloat16), fast_cpu_products(images):
        features, semantic = network.features(images, sizes)
        proposals, _ = network.proposal_generator.propose(features, sizes)
        view = network.refiner.view(images, features, semantic)
        candidates = network.candidates(view, features, model.roi_heads.detect(features, proposals))
    count = max(1, int(candidates.scores.count_nonzero()))
    return FirstPass(
        images,
        [_in_8_bits(level.float()) for level in view.pyramid],
        None if view.semantic is None else view.semantic.half(),
        Candidates(*(part[:, :count].clone() for part in candidates)),
        inputs["instances"],
        inputs["sem_seg"][None].short(),
    )


def draws(things: Instances) -> int:
    """How often an image comes up in an epoch."""
    classes = len(things.gt_classes.unique())
    return (classes > 0) + (classes >= _MANY_CLASSES) + (len(things) >= _MANY_THINGS)


def train_refiner(refiner: Refiner, epoch: Sequence[Path], steps: int) -> None:
    """`epoch` has the files of `FirstPass`es, each as often as it is to be drawn."""
    parameters = list(refiner.parameters())
    # Muon needs far fewer steps than Adam. It takes matrices, which share the layers' memory.
    wide = [p for p in parameters if p.dim() > 1 and min(_matrix(p).shape) >= 16]
    wide = [p for p in wide if p is not refiner.masks.filter[-1].weight]
    matrices = [_matrix(p.detach()) for p in wide]
    others = [p for p in parameters if not any(p is q for q in wide)]
    optimizers = [
        torch.optim.Muon(matrices, _MUON_RATE, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, _ADAM_RATE, (0.9, 0.99), fused=True),
    ]

    def rate(step: int) -> float:
        return min((step + 1) / _WARMUP_STEPS, 1, (1 - step / steps) / 0.7)

    schedules = [torch.optim.lr_scheduler.LambdaLR(one, rate) for one in optimizers]
    files = _endless(epoch)
    bar: tqdm[int] = trange(steps, desc="Training the refiner", unit="step")
    for _ in bar:
        loss = sum(_backward(refiner, next(files)) for _ in range(_IMAGES_PER_STEP))
        torch.nn.utils.clip_grad_norm_(parameters, 2.0)
        for matrix, parameter in zip(matrices, wide, strict=True):
            assert parameter.grad is not None
            matrix.grad = _matrix(parameter.grad)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        refiner.zero_grad()
        bar.set_postfix_str(f"loss {loss / _IMAGES_PER_STEP:.2f}", refresh=False)


def _backward(refiner: Refiner, file: Path) -> float:
    kept: FirstPass = torch.load(file, weights_only=False, mmap=True)
    gains = 1 + _NOISE * torch.randn_like(kept.pyramid[0][1])
    pyramid = [level.bfloat16() * (scale * gains).bfloat16() for level, scale in kept.pyramid]
    view = View(kept.pixels, pyramid, None if kept.semantic is None else kept.semantic.float())
    traits = kept.candidates.traits
    candidates = kept.candidates._replace(traits=traits + _NOISE * torch.randn_like(traits))
    targets = Targets.from_instances([kept.things], traits.device)
    with torch.autocast("cpu", torch.bfloat16):
        losses = refiner_losses(refiner, view, candidates, targets, kept.labels)
    loss = torch.stack(list(losses.values())).sum()
    (loss * min(1, traits.shape[1] / _FULL_SAMPLE) ** 0.5).backward()
    return loss.item()


def _in_8_bits(level: Tensor) -> tuple[Tensor, Tensor]:
    scale = level.abs().amax((0, 2, 3), keepdim=True) / 127 + 1e-8
    return (level / scale).round().to(torch.int8), scale


def _matrix(weights: Tensor) -> Tensor:
    """A view. The model keeps its convs' weights channels-last."""
    return (weights.permute(0, 2, 3, 1) if weights.dim() == 4 else weights).view(len(weights), -1)


def _endless(epoch: Sequence[Path]) -> Iterator[Path]:
    generator = random.Random(0)
    while True:
        yield from generator.sample(epoch, len(epoch))
