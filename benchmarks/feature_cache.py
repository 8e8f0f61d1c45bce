"""Paying for a frozen backbone once, however many models train on it.

Each image is augmented in a few fixed ways, and the backbone's features of each view stay on disk.
"""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from safetensors.torch import load_file, save_file
from torch import Tensor

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.files import replacing
from panoptic_comp.runs.datasets import build_train_loader, training_records

_PADDING = 32


@dataclass(frozen=True)
class FixedViews:
    mapper: PanopticMapper
    count: int

    def __call__(self, record: Record) -> dict[str, Any]:
        return self.view(record, np.random.randint(self.count))

    def view(self, record: Record, number: int) -> dict[str, Any]:
        outside = np.random.get_state()
        np.random.seed(zlib.crc32(f"{record['name']} {number}".encode()))
        inputs = self.mapper(record)
        np.random.set_state(outside)
        return inputs


def fixed_views_loader(cfg: CfgNode, views: int) -> Any:
    records = training_records(cfg)
    mapper = FixedViews(PanopticMapper(cfg, donors=records), views)
    return build_train_loader(cfg, records, mapper)


def cache_features(backbone: Any, folder: Path) -> None:
    """Keep a frozen backbone's features in `folder`, in fp16, under the hash of each image."""
    compute, strides = backbone.forward, {k: v.stride for k, v in backbone.output_shape().items()}

    def features_of(image: Tensor) -> dict[str, Tensor]:
        # The padding that other images of the batch have caused is cut off.
        height, width = (
            -(-(int(image.any(0).any(axis).nonzero().max()) + 1) // _PADDING) * _PADDING
            for axis in (1, 0)
        )
        image = image[:, :height, :width].contiguous()
        path = folder / f"{hashlib.sha1(image.numpy()).hexdigest()}.safetensors"
        if not path.exists():
            levels = {k: v[0].permute(1, 2, 0) for k, v in compute(image[None]).items()}
            with replacing(path) as scratch:
                save_file({k: v.half().contiguous() for k, v in levels.items()}, scratch)
        return load_file(path)

    @torch.no_grad()
    def forward(images: Tensor) -> dict[str, Tensor]:
        cached, batch = [features_of(image) for image in images], {}
        for name, stride in strides.items():
            rows, columns = (-(-length // stride) for length in images.shape[2:])
            levels = [one[name].float() for one in cached]
            padded = [F.pad(x, (0, 0, 0, columns - x.shape[1], 0, rows - len(x))) for x in levels]
            batch[name] = torch.stack(padded).permute(0, 3, 1, 2)
        return batch

    backbone.forward = forward
