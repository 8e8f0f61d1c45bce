"""Fitting the mixture to a baseline's features (Sarkaar 2020, 3.2.2).

Shapes: P feature vectors of D channels, N instances.
"""

import logging
import math
from collections.abc import Iterable
from datetime import timedelta
from itertools import chain, islice
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader, get_detection_dataset_dicts
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from panoptic_comp.data.catalog import is_ours
from panoptic_comp.errors import UserError
from panoptic_comp.modeling.precision import autocast
from panoptic_comp.modeling.roi_heads.compositional import CompositionalROIHeads
from panoptic_comp.modeling.roi_heads.mixture import Mixture
from panoptic_comp.runs.datasets import build_train_loader, training_records
from panoptic_comp.structures import Size
from panoptic_comp.training.baseline import freeze_backbone, load_baseline

logger = logging.getLogger(__name__)


def fit_mixture(cfg: CfgNode, model: nn.Module) -> None:
    """Make a model with `CompositionalROIHeads` ready to train. Call it in every process.

    It freezes the backbone and FPN. Unless a loaded checkpoint has brought a mixture, it then
    loads the baseline `cfg.MODEL.WEIGHTS`, and fits the mixture on `cfg.DATASETS.TRAIN`.
    """
    network, mixture = _with_frozen_backbone(model)
    if not mixture.is_fitted:
        load_baseline(cfg, network)
    if mixture.is_fitted:
        logger.info("The checkpoint has a fitted mixture, which is kept.")
        return

    settings = cfg.PANOPTIC_COMP.MIXTURE
    loader, available = _unaugmented_loader(cfg)
    with autocast(cfg):
        fit_mixture_to_batches(
            network,
            loader,
            max_images=min(available, settings.MAX_IMAGES),
            max_features=settings.MAX_FEATURES,
            background=settings.BACKGROUND,
            seed=max(cfg.SEED, 0),
        )


def fit_mixture_to_batches(
    model: nn.Module,
    batches: Iterable[list[dict[str, Any]]],
    *,
    max_images: int = 10_000,
    max_features: int = 200_000,
    background: bool = True,
    seed: int = 0,
) -> None:
    """`fit_mixture` without a config, for a model whose trained backbone is already loaded.

    Call it in every process. It freezes the backbone, and keeps a mixture that is already fitted.

    Args:
        batches: training batches, best without augmentation.
        max_images, max_features: bounds on the sample, over all processes.
        background: also fit to features from around the objects.
    """
    network, mixture = _with_frozen_backbone(model)
    if mixture.is_fitted:
        return
    processes = comm.get_world_size()
    count = math.ceil(max_images / processes)
    images = tqdm(
        islice(chain.from_iterable(batches), count),
        "Collecting features",
        total=count,
        unit="image",
        disable=not comm.is_main_process(),
    )
    with torch.no_grad(), inference_context(network):
        chunks = (image_features(network, inputs, background) for inputs in images)
        share = uniform_sample(chunks, max_features // processes)

    features = torch.cat(comm.all_gather(share))
    components = len(mixture.weights)
    if len(features) < 2 * components:
        raise UserError(
            f"The training set gave {len(features)} feature vectors, too few for {components} "
            "components. Add images, or lower PANOPTIC_COMP.MIXTURE.COMPONENTS."
        )
    # The other processes may have to wait longer than the usual half hour.
    patient = None
    if processes > 1:
        patient = torch.distributed.new_group(backend="gloo", timeout=timedelta(hours=12))
    if comm.is_main_process():
        logger.info("Fitting %d components to %d feature vectors.", components, len(features))
        mixture.fit(features, seed=seed, verbose=True)
    # DDP does not pass buffers on.
    fitted = {key: value.cpu() for key, value in mixture.state_dict().items()}
    mixture.load_state_dict(comm.all_gather(fitted, patient)[0])


def mixture_of(model: nn.Module) -> Mixture | None:
    heads = getattr(model, "roi_heads", None)
    return heads.classifier.mixture if isinstance(heads, CompositionalROIHeads) else None


def border_strips(boxes: Tensor, size: Size) -> Boxes:
    """What lies left of, above, right of and below all the (N, 4) boxes; empty strips left out."""
    height, width = size
    if len(boxes) == 0:
        return Boxes(boxes.new_tensor([[0, 0, width, height]]))
    left, top = boxes[:, :2].amin(0).tolist()
    right, bottom = boxes[:, 2:].amax(0).tolist()
    corners = [
        [0, 0, left, height],
        [left, 0, right, top],
        [right, 0, width, height],
        [left, bottom, right, height],
    ]
    strips = Boxes(boxes.new_tensor(corners))
    return strips[strips.nonempty(threshold=1)]


def image_features(network: Any, inputs: dict[str, Any], background: bool) -> Tensor:
    """(P, D): the RoI cells inside each instance's mask, and all cells of the border strips."""
    truth = inputs["instances"].to(network.device)
    boxes = truth.gt_boxes
    if background:
        boxes = Boxes.cat([boxes, border_strips(boxes.tensor, truth.image_size)])
    pyramid = network.backbone(network.preprocess_image([inputs]).tensor)
    cells = network.roi_heads.box_features(pyramid, [boxes]).permute(0, 2, 3, 1)
    wanted = torch.ones_like(cells[..., 0], dtype=torch.bool)
    if len(truth):
        wanted[: len(truth)] = truth.gt_masks.crop_and_resize(truth.gt_boxes.tensor, cells.shape[1])
    return cells[wanted].float().cpu()


def uniform_sample(chunks: Iterable[Tensor], limit: int) -> Tensor:
    """At most `limit` of the chunks' rows, all equally likely, holding about twice that many."""
    rows: list[Tensor] = []
    tickets: list[Tensor] = []
    held = 0

    def keep_lowest_tickets() -> None:
        drawn = torch.cat(tickets)
        lowest = drawn.argsort()[:limit]
        rows[:], tickets[:] = [torch.cat(rows)[lowest]], [drawn[lowest]]

    for chunk in chunks:
        rows.append(chunk)
        tickets.append(torch.rand(len(chunk)))
        held += len(chunk)
        if held > 2 * limit:
            keep_lowest_tickets()
            held = limit
    keep_lowest_tickets()
    return rows[0]


def _with_frozen_backbone(model: nn.Module) -> tuple[Any, Mixture]:
    """The model without its DDP wrapper, and its mixture."""
    network: Any = model.module if isinstance(model, DistributedDataParallel) else model
    mixture = mixture_of(network)
    if mixture is None:
        raise UserError("fit_mixture needs MODEL.ROI_HEADS.NAME CompositionalROIHeads.")
    if any(parameter.requires_grad for parameter in network.backbone.parameters()):
        freeze_backbone(network.backbone)
        if isinstance(model, DistributedDataParallel):
            # This rebuilds DDP's list of parameters, or it would wait for frozen ones' gradients.
            model.__setstate__(model.__getstate__())
    return network, mixture


def _unaugmented_loader(cfg: CfgNode) -> tuple[Any, int]:
    """An endless loader of our datasets or stock ones, and the number of distinct images.

    The thesis collects its features without augmentation, so the images are only resized.
    """
    cfg = cfg.clone()
    cfg.defrost()
    cfg.INPUT.MIN_SIZE_TRAIN = (max(cfg.INPUT.MIN_SIZE_TRAIN),) * 2
    cfg.INPUT.RANDOM_FLIP, cfg.INPUT.CROP.ENABLED = "none", False
    cfg.PANOPTIC_COMP.COPY_PASTE.PROBABILITY = 0.0
    if all(map(is_ours, cfg.DATASETS.TRAIN)):
        records = training_records(cfg)
        return build_train_loader(cfg, records), len(records)
    records = get_detection_dataset_dicts(
        cfg.DATASETS.TRAIN, filter_empty=cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS
    )
    return build_detection_train_loader(cfg, dataset=records), len(records)
