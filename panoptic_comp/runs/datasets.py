"""From the datasets that a config names to its classes and data loaders."""

from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, build_detection_train_loader
from detectron2.data.samplers import RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm

from panoptic_comp.config.data import trains_on_uncut_masks
from panoptic_comp.config.model import categories_of, merges_things, set_categories
from panoptic_comp.data.catalog import (
    builtin_files,
    find_dataset,
    register_dataset,
    register_source,
)
from panoptic_comp.data.dataset import Dataset, Record, listed_segments
from panoptic_comp.data.generated import write_scenes
from panoptic_comp.data.instances_file import with_uncut_masks
from panoptic_comp.data.labels import has_uncut_masks, with_classes
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.errors import UserError

GENERATED = ("panoptic_comp_generated_train", "panoptic_comp_generated_val")
# Marks the twin of a dataset whose metadata numbers stuff as PanopticFPN does.
_MERGED_THINGS = "_merged_things"


def configure_datasets(cfg: CfgNode) -> None:
    """Register the config's datasets, and write the training set's classes and counts into it.

    Call it once the datasets are named and before the config is frozen.
    """
    data = cfg.PANOPTIC_COMP.DATA
    if data.TRAIN.LABELS and not data.TEST.LABELS:
        builtin = {*builtin_files(), *GENERATED}
        cfg.DATASETS.TEST = tuple(name for name in cfg.DATASETS.TEST if name not in builtin)
    names = register_split(cfg, "TRAIN") + register_split(cfg, "TEST")
    if not names:
        raise UserError("No dataset is named. Set PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES.")
    source, categories = find_dataset(names[0])
    if merges_things(cfg) and not categories.num_things:
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} needs a thing class, and "
            f"{source.labels} has none. Use an UPSNet config."
        )
    set_categories(cfg, categories)


def register_split(cfg: CfgNode, split: str) -> tuple[str, ...]:
    """Register the "TRAIN" or "TEST" datasets, and leave their names in `cfg.DATASETS`."""
    data = cfg.PANOPTIC_COMP.DATA
    files = data[split]
    names = [name.removesuffix(_MERGED_THINGS) for name in cfg.DATASETS[split]]
    if files.LABELS or files.IMAGES:
        if not (files.LABELS and files.IMAGES):
            raise UserError(f"PANOPTIC_COMP.DATA.{split} needs both LABELS and IMAGES.")
        for key, path in list(files.items()):
            # Absolute, so that the run resumes from any folder.
            files[key] = path and str(Path(path).expanduser().absolute())
        names = [f"panoptic_comp_own_{split.lower()}"]
        register_dataset(
            names[0],
            files.LABELS,
            files.IMAGES,
            files.MASKS,
            files.INSTANCES,
            things=list(map(str, data.THINGS)),
            stuff=list(map(str, data.STUFF)),
        )
    for index, name in enumerate(names):
        if name in GENERATED:
            _register_generated(cfg, name)
        source, categories = find_dataset(name)
        if merges_things(cfg):
            names[index] += _MERGED_THINGS
            register_source(names[index], source, categories, merged_things=True)
    cfg.DATASETS[split] = tuple(names)
    return tuple(names)


def read_split(cfg: CfgNode, name: str) -> Dataset:
    """A dataset in the model's classes."""
    source, _ = find_dataset(name)
    return with_classes(source.read(), categories_of(cfg), str(source.labels), "the model")


def training_records(cfg: CfgNode) -> list[Record]:
    if not cfg.DATASETS.TRAIN:
        raise UserError("No training set. Set PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES.")
    return [record for name in cfg.DATASETS.TRAIN for record in _training_set(cfg, name).records]


def build_train_loader(
    cfg: CfgNode, records: list[Record] | None = None, mapper: Any = None
) -> Any:
    """Detectron2's endless training loader, by default with our mapper."""
    records = records or training_records(cfg)
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}. Make it a multiple of the "
            f"{comm.get_world_size()} processes."
        )
    if cfg.DATALOADER.SAMPLER_TRAIN != "TrainingSampler":
        raise UserError("Of the values of DATALOADER.SAMPLER_TRAIN, only TrainingSampler works.")
    repeat = cfg.PANOPTIC_COMP.DATA.STUFF_IMAGE_REPEAT
    if repeat == 1:
        sampler = TrainingSampler(len(records))
    else:
        factors = [repeat if _has_stuff(record) else 1.0 for record in records]
        sampler = RepeatFactorTrainingSampler(torch.tensor(factors))
    # Serialised, so that the loader's workers share one copy, for their images and their donors.
    dataset = DatasetFromList(records, copy=False)
    return build_detection_train_loader(
        dataset,
        mapper=mapper or PanopticMapper(cfg, is_train=True, donors=dataset),
        sampler=sampler,
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )


def _training_set(cfg: CfgNode, name: str) -> Dataset:
    dataset, source = read_split(cfg, name), find_dataset(name)[0]
    if trains_on_uncut_masks(cfg) and source.instances:
        return with_uncut_masks(dataset, source.instances)
    if trains_on_uncut_masks(cfg) and not has_uncut_masks(dataset.records[0]):
        raise UserError(
            f"{source.labels} has only visible masks. Give a COCO instances file as "
            "PANOPTIC_COMP.DATA.TRAIN.INSTANCES, or set PANOPTIC_COMP.DATA.UNCUT_MASKS False."
        )
    return dataset


def _has_stuff(record: Record) -> bool:
    return any(not segment["isthing"] for segment in listed_segments(record) or [])


def _register_generated(cfg: CfgNode, name: str) -> None:
    seed = GENERATED.index(name)
    count = cfg.PANOPTIC_COMP.DATA.GENERATED_SCENES[seed]
    folder, split = Path(cfg.OUTPUT_DIR) / "data", name.rpartition("_")[2]
    labels = folder / f"{split}.json"
    if comm.is_main_process() and not labels.exists():
        write_scenes(folder, split, count, seed)
    comm.synchronize()
    register_dataset(name, labels, folder / f"{split}_images")
