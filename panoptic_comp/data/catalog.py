"""Our datasets in Detectron2's catalogs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import split_named_in
from panoptic_comp.data.instances_file import read_instances_file
from panoptic_comp.data.labels import Source, find_splits, read_instances, require_photos
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories


@dataclass(frozen=True, eq=False, repr=False)
class Registered:
    """A dataset's files, which are parsed once however often training asks for them."""

    source: Source

    @cached_property
    def dataset(self) -> Dataset:
        dataset = self.source.read()
        require_photos(dataset, self.source)
        return dataset

    @cached_property
    def instances_file(self) -> Dataset | None:
        path = self.source.instances
        return read_instances_file(path, self.source.iscrowd) if path else None

    def __deepcopy__(self, memo: object) -> "Registered":
        """Detectron2's tools copy a dataset's metadata, and must not copy its records with it."""
        return self


def register_dataset(
    name: str,
    labels: str | Path,
    images: str | Path | None = None,
    masks: str | Path | None = None,
    instances: str | Path | None = None,
    *,
    things: Sequence[str] = (),
    stuff: Sequence[str] = (),
    split: str = "",
    iscrowd: str = "",
) -> None:
    """Make a dataset available as `name`, in place of any other of that name.

    Args:
        labels: a COCO panoptic or instances file, a YOLO `data.yaml`, a folder of labelme files,
            an export's whole folder, or a Cityscapes folder such as `gtFine/train`.
        images: the folder that the labels' file names start from, if not in a usual place.
        masks: the label PNGs, if not in the folder named like `labels` or where COCO keeps them.
        instances: a COCO instances file beside panoptic labels, for AP and for uncut masks.
        things, stuff: class names. When only one kind is named, the rest are of the other.
        split: "train", "val" or "test", of labels that have several, unless `name` mentions it.
        iscrowd: "crowds" or "objects", for an instances file that does not show what it marks.
    """
    images, masks, instances = (absolute(p) if p else None for p in (images, masks, instances))
    kinds = ThingStuffNames(things, stuff)
    source = Source(absolute(labels), images, masks, instances, kinds, split, iscrowd=iscrowd)
    if not split and len(splits := find_splits(source)) > 1:
        source = replace(source, split=split_named_in(name) or "")
        if not source.split:
            raise UserError(f"{labels} has {', '.join(splits)}. Choose one with split=.")
    register_source(name, source)


def absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def register_source(name: str, source: Source, needs_instances: bool = False) -> None:
    for path in (source.labels, source.images, source.instances):
        if path and not path.exists():
            raise UserError(f"{path} does not exist. Check the paths of the dataset.")
    files = Registered(source)
    if needs_instances:
        # Parsing it takes the most memory, so it goes first, while little else is held.
        _ = files.instances_file
    register_read(name, files)


def register_read(name: str, files: Registered, merged_things: bool = False) -> None:
    source, dataset = files.source, files.dataset
    metadata = register_classes(name, dataset.categories, merged_things)
    metadata.set(panoptic_comp=files, image_root=str(dataset.images))
    if dataset.masks and source.labels.is_file():
        metadata.set(panoptic_json=str(source.labels), panoptic_root=str(dataset.masks))
    if source.instances:
        metadata.set(json_file=str(source.instances))
    DatasetCatalog.pop(name, None)
    DatasetCatalog.register(name, partial(_dataset_dicts, dataset))


def register_classes(name: str, categories: Categories, merged_things: bool) -> Any:
    """The metadata that Detectron2's Visualizer and evaluators read.

    `stuff_classes` lists the semantic head's channels: all classes or, with `merged_things`,
    PanopticFPN's "things" and then the stuff.
    """
    things = categories.num_things
    names, colors = list(categories.names), [list(color) for color in categories.colors]
    shift = 1 - things if merged_things else 0
    MetadataCatalog.pop(name, None)
    return MetadataCatalog.get(name).set(
        thing_classes=names[:things],
        thing_colors=colors[:things],
        stuff_classes=["things", *names[things:]] if merged_things else names,
        stuff_colors=[[0, 0, 0], *colors[things:]] if merged_things else colors,
        thing_dataset_id_to_contiguous_id={
            id_: index for id_, index in categories.index_of_id.items() if index < things
        },
        stuff_dataset_id_to_contiguous_id={
            id_: index + shift for id_, index in categories.index_of_id.items() if index >= things
        },
    )


def is_ours(name: str) -> bool:
    return name in MetadataCatalog and hasattr(MetadataCatalog.get(name), "panoptic_comp")


def find_dataset(name: str) -> tuple[Source, Categories]:
    files = find_registered(name)
    return files.source, files.dataset.categories


def find_registered(name: str, needs_instances: bool = False) -> Registered:
    """A dataset that `register_dataset` was given, or a built-in one, which it registers."""
    if not is_ours(name):
        builtin = builtin_files()
        if name not in builtin:
            raise UserError(
                f'The dataset "{name}" is not registered with panoptic-comp. Call '
                "register_dataset, set PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES (likewise "
                f"TEST), or use one of: {', '.join(builtin)}."
            )
        try:
            register_source(name, builtin[name], needs_instances)
        except UserError as error:
            raise UserError(
                f'{error}\nThe config asks for "{name}", which is looked for under '
                "DETECTRON2_DATASETS (by default ./datasets). For your own data, set "
                "PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES, and likewise TEST."
            ) from error
    return MetadataCatalog.get(name).panoptic_comp


def builtin_files() -> dict[str, Source]:
    """By name."""
    root = absolute(os.environ.get("DETECTRON2_DATASETS", "datasets"))
    coco, cityscapes, scenes = root / "coco", root / "cityscapes", root / "scenes"
    files = {}
    for split in ("train", "val"):
        files[f"panoptic_comp_coco_{split}"] = Source(
            coco / f"annotations/panoptic_{split}2017.json",
            coco / f"{split}2017",
            instances=_if_there(coco / f"annotations/instances_{split}2017.json"),
        )
        files[f"panoptic_comp_cityscapes_{split}"] = Source(
            cityscapes / "gtFine" / split, cityscapes / "leftImg8bit" / split
        )
        files[f"panoptic_comp_scenes_{split}"] = Source(
            scenes / f"{split}.json",
            scenes / "images",
            instances=_if_there(scenes / f"instances_{split}.json"),
        )
    return files


def _if_there(path: Path) -> Path | None:
    return path if path.exists() else None


def _dataset_dicts(dataset: Dataset) -> list[Record]:
    return [
        {**record, "annotations": _Annotations(record, dataset.categories.num_things)}
        for record in dataset.records
    ]


@dataclass
class _Annotations:
    """Instance annotations for Detectron2's own tools, read from the labels when one asks."""

    record: Record
    num_things: int

    @cached_property
    def _entries(self) -> list[dict[str, Any]]:
        instances = read_instances(self.record, self.num_things)
        return [{**instance, "bbox_mode": BoxMode.XYWH_ABS} for instance in instances]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._entries[index]
