"""From the datasets that a config names to its classes and data loaders."""

import logging
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_train_loader
from detectron2.data.samplers import RepeatFactorTrainingSampler, TrainingSampler
from detectron2.utils import comm

from panoptic_comp.config.data import trains_on_uncut_masks
from panoptic_comp.config.model import categories_of, merges_things, set_categories
from panoptic_comp.config.settings import is_given, value_of
from panoptic_comp.data.catalog import (
    Registered,
    absolute,
    builtin_files,
    find_dataset,
    find_registered,
    is_ours,
    register_dataset,
    register_read,
    register_source,
)
from panoptic_comp.data.class_matching import with_classes, with_model_classes
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.dataset import Dataset, Record, is_empty, listed_segments
from panoptic_comp.data.generated import write_scenes
from panoptic_comp.data.instances_file import with_uncut_masks
from panoptic_comp.data.labels import Source, find_splits, has_uncut_masks
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.shared_records import SharedRecords
from panoptic_comp.errors import UserError
from panoptic_comp.evaluation.scorer import Scorer
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)

GENERATED = ("panoptic_comp_generated_train", "panoptic_comp_generated_val")
# Marks the twin of a dataset whose metadata numbers stuff as PanopticFPN does.
_MERGED_THINGS = "_merged_things"
# The keys of PANOPTIC_COMP.DATA.TRAIN and .TEST that name a Source's field of the same name.
_PATH_KEYS = ("LABELS", "IMAGES", "MASKS", "INSTANCES")


def configure_datasets(cfg: CfgNode) -> None:
    """Register the config's datasets, and write the training set's classes and counts into it.

    Call it once the datasets are named and before the config is frozen.
    """
    data = cfg.PANOPTIC_COMP.DATA
    if data.TRAIN.LABELS and not data.TEST.LABELS:
        builtin = {*builtin_files(), *GENERATED}
        cfg.DATASETS.TEST = tuple(name for name in cfg.DATASETS.TEST if name not in builtin)
    names = register_split(cfg, "TRAIN")
    names += register_split(cfg, "TEST", find_dataset(names[0])[1] if names else None)
    if not names:
        raise UserError("No dataset is named. Set PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES.")
    source, categories = find_dataset(names[0])
    if merges_things(cfg) and not categories.num_things:
        raise UserError(
            f"{cfg.MODEL.META_ARCHITECTURE} needs a thing class, and "
            f"{source.labels} has none. Use an UPSNet config."
        )
    set_categories(cfg, categories)


def register_split(cfg: CfgNode, split: str, model: Categories | None = None) -> tuple[str, ...]:
    """Read and register the "TRAIN" or "TEST" datasets, and leave their names in `cfg.DATASETS`.

    Args:
        model: the classes of the model that is tested, if they are not yet in the config.
    """
    files = cfg.PANOPTIC_COMP.DATA[split]
    names = [name.removesuffix(_MERGED_THINGS) for name in cfg.DATASETS[split]]
    model = (model or categories_of(cfg) or None) if split == "TEST" else None
    needs_instances = split == "TRAIN" and trains_on_uncut_masks(cfg)
    if files.LABELS:
        source = _own_source(cfg, split)
        names = [_own_name(split, source, model)]
        register_source(names[0], source.for_model(model), needs_instances)
    elif stray := _keys_that_need_labels(cfg, split):
        raise UserError(f"PANOPTIC_COMP.DATA.{split} needs LABELS as well as {stray[0]}.")
    for index, name in enumerate(names):
        if name in GENERATED:
            _register_generated(cfg, name)
        elif is_ours(name) and not files.LABELS:
            # The files may have been edited since they were registered.
            register_source(name, find_dataset(name)[0].for_model(model), needs_instances)
        registered = find_registered(name, needs_instances)
        if merges_things(cfg):
            names[index] += _MERGED_THINGS
            register_read(names[index], registered, merged_things=True)
    cfg.DATASETS[split] = tuple(names)
    return tuple(names)


def _keys_that_need_labels(cfg: CfgNode, split: str) -> list[str]:
    """Those that are set, and describe LABELS. A registered dataset has its own."""
    data = cfg.PANOPTIC_COMP.DATA
    keys = [key for key in ("IMAGES", "SPLIT", "SUBSET") if data[split][key]]
    # A run's config may hold these without LABELS, and must still resume.
    optional = [f"{split}.MASKS", f"{split}.INSTANCES"]
    if not (data.TRAIN.LABELS or data.TEST.LABELS):
        optional += ["THINGS", "STUFF", "ISCROWD"]
    given = [k for k in optional if value_of(data, k) and is_given(cfg, f"PANOPTIC_COMP.DATA.{k}")]
    return keys + [key.rpartition(".")[2] for key in given]


def source_overrides(split: str, source: Source) -> list[Any]:
    """The config keys and values that make `source` the "TRAIN" or "TEST" set."""
    keys = (*_PATH_KEYS, "SPLIT", "SUBSET")
    values: dict[str, Any] = {f"{split}.{k}": str(getattr(source, k.lower()) or "") for k in keys}
    shared = {
        "THINGS": list(source.kinds.things),
        "STUFF": list(source.kinds.stuff),
        "ISCROWD": source.iscrowd,
    }
    values |= {key: value for key, value in shared.items() if value}
    return [item for key, value in values.items() for item in (f"PANOPTIC_COMP.DATA.{key}", value)]


def read_split(cfg: CfgNode, name: str) -> Dataset:
    """A test set in the model's classes. What is of another class is void."""
    files = _files(cfg, name)
    labels = str(files.source.labels)
    return with_classes(files.dataset, categories_of(cfg), labels, "the model", allow_more=True)


def build_scorer(cfg: CfgNode, name: str) -> Scorer:
    """For predictions in the model's classes. A true class that the model lacks is missed."""
    files, own = _files(cfg, name), categories_of(cfg)
    truth, class_map = with_model_classes(files.dataset, own, str(files.source.labels))
    if files.source.instances:
        truth = with_uncut_masks(truth, files.source.instances, files.instances_file)
    return Scorer(truth, class_map=class_map)


def training_records(cfg: CfgNode) -> list[Record]:
    if not cfg.DATASETS.TRAIN:
        raise UserError("No training set. Set PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES.")
    records = [record for name in cfg.DATASETS.TRAIN for record in _training_set(cfg, name).records]
    labelled = [record for record in records if not is_empty(record)]
    if not labelled:
        labels = find_dataset(cfg.DATASETS.TRAIN[0])[0].labels
        raise UserError(f"No training image of {labels} has anything labelled in it.")
    if not cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS or len(labelled) == len(records):
        return records
    logger.info(
        "%d image(s) with nothing in them are not trained on. "
        "DATALOADER.FILTER_EMPTY_ANNOTATIONS False keeps them.",
        len(records) - len(labelled),
    )
    return labelled


def unaugmented_mapper(cfg: CfgNode) -> PanopticMapper:
    """Gives training targets for an image as testing sees it: resized, and changed no further."""
    return PanopticMapper(cfg, is_train=True, augmented=False)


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
    dataset = SharedRecords(records)
    return build_detection_train_loader(
        dataset,
        mapper=mapper or PanopticMapper(cfg, is_train=True, donors=dataset),
        sampler=sampler,
        total_batch_size=cfg.SOLVER.IMS_PER_BATCH,
        aspect_ratio_grouping=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
        num_workers=cfg.DATALOADER.NUM_WORKERS,
    )


def _own_source(cfg: CfgNode, split: str) -> Source:
    data = cfg.PANOPTIC_COMP.DATA
    files = data[split]
    for key in _PATH_KEYS:
        # They are made absolute, so that the run resumes from any folder.
        files[key] = files[key] and str(absolute(files[key]))
    images, masks, instances = (Path(files[key]) if files[key] else None for key in _PATH_KEYS[1:])
    source = Source(
        Path(files.LABELS),
        images,
        masks,
        instances,
        kinds=ThingStuffNames(list(map(str, data.THINGS)), list(map(str, data.STUFF))),
        split=files.SPLIT,
        subset=absolute(cfg.OUTPUT_DIR) / Path(files.SUBSET).expanduser() if files.SUBSET else None,
        iscrowd=data.ISCROWD,
    )
    if split == "TRAIN" and not source.split and len(find_splits(source)) > 1:
        return replace(source, split="train")
    return source


def _own_name(split: str, source: Source, model: Categories | None) -> str:
    """The usual name, unless another config in this process has given it to other files."""
    name = f"panoptic_comp_own_{split.lower()}"
    if not is_ours(name) or (
        (taken := find_dataset(name)[0]) == source and taken.kinds.model == model
    ):
        return name
    return f"{name}_{zlib.crc32(repr((source, model)).encode()):08x}"


def _files(cfg: CfgNode, name: str) -> Registered:
    files, plain = find_registered(name), name.removesuffix(_MERGED_THINGS)
    if plain in GENERATED and len(files.dataset.records) != _scene_count(cfg, plain):
        _register_generated(cfg, plain)  # Another config has given the name other scenes.
        return find_registered(plain)
    return files


def _scene_count(cfg: CfgNode, name: str) -> int:
    counts = cfg.PANOPTIC_COMP.DATA.GENERATED_SCENES
    if len(counts) != len(GENERATED) or not all(isinstance(count, int) for count in counts):
        raise UserError(
            f"PANOPTIC_COMP.DATA.GENERATED_SCENES is {counts}. Give the numbers of training and "
            "validation scenes, such as 1000,100."
        )
    return counts[GENERATED.index(name)]


def _training_set(cfg: CfgNode, name: str) -> Dataset:
    files = _files(cfg, name)
    source = files.source
    dataset = with_classes(files.dataset, categories_of(cfg), str(source.labels), "the model")
    if trains_on_uncut_masks(cfg) and source.instances:
        return with_uncut_masks(dataset, source.instances, files.instances_file)
    if trains_on_uncut_masks(cfg) and not has_uncut_masks(dataset.records[0]):
        raise UserError(
            f"{source.labels} has only visible masks. Give a COCO instances file as "
            "PANOPTIC_COMP.DATA.TRAIN.INSTANCES, or set PANOPTIC_COMP.DATA.UNCUT_MASKS False."
        )
    return dataset


def _has_stuff(record: Record) -> bool:
    return any(not segment["isthing"] for segment in listed_segments(record) or [])


def _register_generated(cfg: CfgNode, name: str) -> None:
    seed, count = GENERATED.index(name), _scene_count(cfg, name)
    folder, split = Path(cfg.OUTPUT_DIR) / "data", name.rpartition("_")[2]
    labels = folder / f"{split}.json"
    if comm.is_main_process():
        write_scenes(folder, split, count, seed)
    comm.synchronize()
    register_dataset(name, labels, folder / f"{split}_images")
