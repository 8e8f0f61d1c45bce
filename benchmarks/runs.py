"""Training a model of the comparison on cached features."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger
from feature_cache import cache_features, fixed_views_loader
from splits import Split

from panoptic_comp.files import write_json
from panoptic_comp.runs.configs import read_config, save_config
from panoptic_comp.runs.datasets import configure_datasets
from panoptic_comp.training.trainer import Trainer

RECOMMENDED = "cpu/scenes_recommended.yaml"


def same_terms(config: str, split: Split, run: Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config, with the recommended model's images, augmentation and schedule."""
    cfg, ours = read_config(config), read_config(RECOMMENDED)
    cfg.INPUT, cfg.SOLVER = ours.INPUT, ours.SOLVER
    cfg.PANOPTIC_COMP.COPY_PASTE = ours.PANOPTIC_COMP.COPY_PASTE
    cfg.PANOPTIC_COMP.TEST_PRECISION = "fp32"  # `auto` treats stock models differently
    settings = [*split.overrides(), "SOLVER.CHECKPOINT_PERIOD", 200, "OUTPUT_DIR", run, *overrides]
    cfg.merge_from_list([str(v) if isinstance(v, Path) else v for v in settings])
    configure_datasets(cfg)
    return cfg


def train_on_cache(cfg: CfgNode, features: Path, views: int) -> None:
    """It goes on from its last checkpoint, if it has one."""
    run = Path(cfg.OUTPUT_DIR)
    if (run / "model_final.pth").exists():
        return

    class CachedTrainer(Trainer):
        @classmethod
        def build_train_loader(cls, cfg: CfgNode) -> Any:
            return fixed_views_loader(cfg, views)

        def test(self, cfg: CfgNode, model: Any) -> dict[str, dict[str, float]]:
            return {}  # the thresholds are tuned first

    setup_logger()
    seed_all_rng(cfg.SEED)
    trainer = CachedTrainer(cfg)
    backbone = trainer.network.backbone.bottom_up
    backbone.fetch_weights()  # for the checkpoint, even if the cache has every image
    cache_features(backbone, features)
    trainer.resume_or_load()
    save_config(cfg)
    start = time.perf_counter()
    trainer.train()
    steps = trainer.max_iter - trainer.start_iter
    write_json(run / "time.json", {"steps": steps, "minutes": (time.perf_counter() - start) / 60})
