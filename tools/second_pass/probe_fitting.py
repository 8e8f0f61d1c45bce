"""Fitting the linear probe to the mean tokens of true things."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from panoptic_comp import UPSNet
from panoptic_comp.modeling.pooler import masked_means
from panoptic_comp.modeling.refinement.probe import TOKEN_STRIDE, LinearProbe, masks_in_own_boxes
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.cpu_products import fast_cpu_products

Example = tuple[Tensor, Tensor]  # (T, D) mean tokens, and their (T,) classes

# A further image is worth a pass of the ViT if one of its classes has fewer examples than this.
_ENOUGH_EXAMPLES = 250
# Small images share a pass, up to this many pixels.
_BATCH_PIXELS = 600_000
_INVERSE_PENALTY = 0.003


def with_rare_classes(images: Iterable[dict[str, Any]], known: Tensor) -> Iterable[dict[str, Any]]:
    counts = Counter(known.tolist())
    for inputs in images:
        classes = inputs["instances"].gt_classes.tolist()
        if any(counts[one] < _ENOUGH_EXAMPLES for one in classes):
            counts.update(classes)
            yield inputs


def mean_tokens(model: UPSNet, images: Iterable[dict[str, Any]]) -> Example:
    waiting, examples = defaultdict(list), []
    for inputs in images:
        height, width = size = model.padded_size([inputs["image"].shape[1:]])
        waiting[size].append(inputs)
        if len(waiting[size]) * height * width >= _BATCH_PIXELS:
            examples.append(_mean_tokens(model, waiting.pop(size)))
    return joined([*examples, *(_mean_tokens(model, batch) for batch in waiting.values())])


def joined(examples: Sequence[Example]) -> Example:
    tokens, classes = zip(*examples, strict=True)
    return torch.cat(tokens), torch.cat(classes)


@torch.no_grad()
def fit_probe(probe: LinearProbe, tokens: Tensor, classes: Tensor) -> None:
    """A class without examples gets zeros, which is the mean of the others' weights."""
    mean, spread = tokens.mean(0), tokens.std(0)
    # PQ is a mean over classes, so a rare class's examples count for more.
    weights = classes.bincount()[classes].float() ** -0.5
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=60, tol=1e-3).fit(
        ((tokens - mean) / spread).numpy(), classes.numpy(), (weights / weights.mean()).numpy()
    )
    rows, biases = (torch.from_numpy(np.float32(x)) for x in (fitted.coef_, fitted.intercept_))
    layer = probe.classifier
    layer.weight[fitted.classes_, :, 0, 0] = rows / spread
    layer.get_parameter("bias")[fitted.classes_] = biases - rows @ (mean / spread)


@torch.no_grad()
def _mean_tokens(model: UPSNet, batch: list[dict[str, Any]]) -> Example:
    images = model.preprocess_image(batch).tensor
    with torch.autocast("cpu", torch.bfloat16), fast_cpu_products(images):
        tokens = model.backbone.bottom_up(images)["res4"]
    targets = Targets.from_instances([inputs["instances"] for inputs in batch], images.device)
    regions = targets.regions(torch.arange(len(targets.boxes) - 1))
    means = masked_means([tokens], (TOKEN_STRIDE,), regions, masks_in_own_boxes(targets))
    return means, targets.classes[:-1]
