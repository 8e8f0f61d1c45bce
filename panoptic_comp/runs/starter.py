"""The starter model's weights, under a name that any Detectron2 checkpointer can load.

The package holds only its trained layers. They are joined to the frozen backbone from Hugging Face
once, and the checkpoint is kept where Detectron2 keeps its model zoo's.
"""

import logging
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from detectron2.utils.file_io import PathHandler, PathManager
from iopath.common.file_io import file_lock, get_cache_dir
from safetensors.torch import load_file

from panoptic_comp.config import FORMAT_VERSION
from panoptic_comp.config.model import categories_of
from panoptic_comp.files import replacing
from panoptic_comp.modeling.backbone.timm import TimmBackbone
from panoptic_comp.runs.configs import STARTER_CONFIG, read_config

logger = logging.getLogger(__name__)

WEIGHTS = "panoptic-comp://starter"
LAYERS = STARTER_CONFIG.with_name("layers.safetensors")
FROZEN = "backbone.bottom_up."


class StarterHandler(PathHandler):
    def _get_supported_prefixes(self) -> list[str]:
        return [WEIGHTS]

    def _get_local_path(self, path: str, **_: Any) -> str:
        # timm's names for its layers may change between releases.
        name = f"starter_{zlib.crc32(LAYERS.read_bytes()):08x}_timm_{version('timm')}.pth"
        checkpoint = Path(get_cache_dir()) / "panoptic-comp" / name
        with file_lock(str(checkpoint)):
            if not checkpoint.exists():
                _assemble(checkpoint)
        return str(checkpoint)


def _assemble(checkpoint: Path) -> None:
    logger.info("Preparing the starter model in %s. This happens once.", checkpoint)
    cfg = read_config(STARTER_CONFIG)
    # A seeded run would otherwise draw other numbers the first time.
    with torch.random.fork_rng(devices=[]):
        backbone = TimmBackbone(cfg)
        backbone.fetch_weights()
    layers = {key: value.float() for key, value in load_file(LAYERS).items()}
    content = {
        "format_version": FORMAT_VERSION,
        "categories": categories_of(cfg).to_coco(),
        "model": {**backbone.state_dict(prefix=FROZEN), **layers},
    }
    with replacing(checkpoint) as scratch:
        torch.save(content, scratch)


PathManager.register_handler(StarterHandler())
