"""Whether a compositional classifier beats a linear one, on the starter's frozen DINOv2 tokens.

python benchmarks/part_model.py COCO8K

Both name true things, given their boxes or their masks. The compositional one follows
CompositionalNets: each class has a few parts, which are directions among normalised tokens, and
any cell may be explained by an occluder in their place.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.cluster import KMeans
from torch import Tensor
from tqdm import tqdm

from panoptic_comp import load_config
from panoptic_comp.data.labels import Source
from panoptic_comp.evaluation.bootstrap import interval, resampled_weights
from panoptic_comp.inference.models import load_model
from panoptic_comp.modeling.pooler import aligned_pooler, pool_regions
from panoptic_comp.modeling.refinement.probe import TOKEN_STRIDE, masks_in_own_boxes
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.cpu_products import fast_cpu_products
from panoptic_comp.runs.datasets import unaugmented_mapper

# These were chosen on 400 images of train.
_SIDE, _DIMENSIONS, _PARTS, _OCCLUDER_PARTS = 7, 256, 4, 64
_CONCENTRATION, _OCCLUDER_PRIOR, _PENALTY = 20, -2, 5e-4
_FEW, _MANY, _DRAWS = 5, 500, 3


class Things(NamedTuple):
    cells: Tensor  # (T, k * k, D), the last block's tokens over each box
    masks: Tensor  # (T, k * k)
    classes: Tensor
    covered: Tensor  # the share of the box that other things hold
    images: Tensor

    def select(self, rows: Tensor) -> "Things":
        return Things(*(part[rows] for part in self))


@torch.no_grad()
def things_of(model: Any, inputs: dict[str, Any], number: int) -> Things:
    images = model.preprocess_image([inputs]).tensor
    with torch.autocast("cpu", torch.bfloat16), fast_cpu_products(images):
        tokens = model.backbone.bottom_up(images)["res4"].chunk(2, 1)[1]
    instances = inputs["instances"]
    targets = Targets.from_instances([instances], images.device)
    regions = targets.regions(torch.arange(len(instances)))
    cells = pool_regions(aligned_pooler(_SIDE, (TOKEN_STRIDE,), 0), [tokens], regions)
    ids, covered = instances.gt_masks.id_map, []
    is_thing = (inputs["sem_seg"] >= 0) & (inputs["sem_seg"] < model.num_things)
    for (_, x0, y0, x1, y1), own in zip(regions.int(), instances.gt_masks.ids, strict=True):
        covered.append((is_thing[y0:y1, x0:x1] & (ids[y0:y1, x0:x1] != own)).float().mean())
    return Things(
        cells.flatten(2).mT.bfloat16(),
        F.adaptive_avg_pool2d(masks_in_own_boxes(targets)[:, None], _SIDE).flatten(1) + 1e-3,
        instances.gt_classes,
        torch.tensor(covered),
        torch.full((len(instances),), number),
    )


def read_things(folder: Path) -> Iterator[Things]:
    cfg = load_config("starter", ["MODEL.DEVICE", "cpu"])
    model, mapper = load_model(cfg), unaugmented_mapper(cfg)
    for split in ("train", "val"):
        records = tqdm(Source(folder / f"{split}.json", folder / "images").read().records, split)
        found = [things_of(model, mapper(record), n) for n, record in enumerate(records)]
        yield Things(*map(torch.cat, zip(*found, strict=True)))


def whitened(train: Things, *others: Things) -> Iterator[Things]:
    """Half-whitened unit vectors. The projection needs no labels."""
    sample = train.cells.flatten(0, 1)[::31].float()
    values, axes = torch.linalg.eigh(sample.T.cov())
    mean = sample.mean(0).bfloat16()
    projection = (axes / values**0.25)[:, -_DIMENSIONS:].bfloat16()
    for things in (train, *others):
        yield things._replace(cells=F.normalize((things.cells - mean) @ projection, dim=2))


def examples(things: Things, count: int) -> Things:
    order = torch.randperm(len(things.classes))
    rows = [order[things.classes[order] == one][:count] for one in things.classes.unique()]
    return things.select(torch.cat(rows))


def loss(logits: Tensor, classes: Tensor, all_classes: Tensor) -> Tensor:
    return F.cross_entropy(logits, classes, all_classes.bincount().clamp(min=1) ** -0.7)


def linear_logits(train: Things, test: Things, by_mask: bool) -> Tensor:
    def means(things: Things) -> Tensor:
        return 10 * F.normalize((things.cells * _weights(things, by_mask)).sum(1), dim=1)

    x, layer = means(train), torch.nn.Linear(_DIMENSIONS, int(train.classes.max()) + 1)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        total = loss(layer(x), train.classes, train.classes)
        total = total + _PENALTY * layer.weight.square().sum()
        total.backward()
        return total

    optimizer.step(objective)
    return layer(means(test)).detach()


def part_logits(train: Things, test: Things, by_mask: bool, has_occluder: bool) -> Tensor:
    """Parts start as clusters of each class's cells, and are then trained to tell classes apart."""
    own = (train.select(train.classes == one) for one in train.classes.unique())
    parts = torch.stack([_clusters(x.cells, x.masks, _PARTS) for x in own]).requires_grad_()
    some = examples(train, _FEW)
    occluders = _clusters(some.cells, (1 - some.masks) ** 4, _OCCLUDER_PARTS).requires_grad_()
    priors = torch.zeros(len(parts), requires_grad=True)

    def logits(things: Things) -> Tensor:
        fits = (things.cells @ parts.flatten(0, 1).T.bfloat16()).unflatten(2, parts.shape[:2])
        cells = _CONCENTRATION * fits.amax(3).float() + priors
        if has_occluder:
            hidden = (things.cells @ occluders.T.bfloat16()).amax(2, keepdim=True).float()
            cells = cells.logaddexp(_CONCENTRATION * hidden + _OCCLUDER_PRIOR)
        return (cells * _weights(things, by_mask)).sum(1)

    steps, rate = (60, 0.005) if len(train.classes) <= _FEW * len(parts) else (200, 0.02)
    optimizer = torch.optim.Adam([parts, occluders, priors], rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        batch = train.select(torch.randint(len(train.classes), (200,)))
        optimizer.zero_grad()
        loss(logits(batch), batch.classes, train.classes).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return logits(test)


def _clusters(cells: Tensor, weights: Tensor, count: int) -> Tensor:
    kmeans = KMeans(count, init="random", n_init=1, max_iter=8, random_state=0)
    kmeans.fit(cells.flatten(0, 1).float().numpy(), sample_weight=weights.flatten().numpy())
    return F.normalize(torch.from_numpy(kmeans.cluster_centers_), dim=1)


def _weights(things: Things, by_mask: bool) -> Tensor:
    weights = things.masks if by_mask else torch.ones_like(things.masks)
    return (weights / weights.sum(1, keepdim=True))[..., None]


def hits(train: Things, test: Things, by_mask: bool) -> Tensor:
    """(4, T): whether each classifier of the table is right."""
    linear = linear_logits(train, test, by_mask)
    plain, parts = (part_logits(train, test, by_mask, occluder) for occluder in (False, True))
    return (torch.stack([linear, plain, parts, linear + parts]).argmax(2) == test.classes).float()


def cells_of_row(right: np.ndarray, images: np.ndarray) -> list[str]:
    """The linear classifier's accuracy, and the others' gains over it."""
    weights = resampled_weights(images.max() + 1)[:, images]
    draws = 100 * (weights @ (right[1:] - right[0]).T) / weights.sum(1, keepdims=True)
    gains = zip(100 * (right[1:] - right[0]).mean(1), map(interval, draws.T), strict=True)
    cells = [f"{gain:+.1f} ({low:+.1f} to {high:+.1f})" for gain, (low, high) in gains]
    return [f"{100 * right[0].mean():.1f}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    train, test = whitened(*read_things(parser.parse_args().folder))
    torch.manual_seed(0)
    print("| Examples | Given | Things | Linear | Parts | With an occluder | Those plus linear |")
    print("|---" * 7 + "|")
    for count, draws in ((_FEW, _DRAWS), (_MANY, 1)):
        for given in ("Box", "Mask"):
            trials = [hits(examples(train, count), test, given == "Mask") for _ in range(draws)]
            right = torch.stack(trials).mean(0)
            for name, rows in (("All", test.covered >= 0), ("Covered", test.covered > 0.4)):
                cells = cells_of_row(right[:, rows].numpy(), test.images[rows].numpy())
                print(f"| {count} | {given} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
