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
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.labels import Source, read_instances
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories


def register_dataset(
    name: str,
    labels: str | Path,
    images: str | Path,
    masks: str | Path | None = None,
    instances: str | Path | None = None,
    *,
    things: Sequence[str] = (),
    stuff: Sequence[str] = (),
) -> None:
    """Make a dataset available as `name`, in place of any other of that name.

    Args:
        labels: a COCO panoptic or instances file, or a Cityscapes folder such as `gtFine/train`.
        images: the folder that the labels' file names start from.
        masks: the label PNGs, if not in the folder named like `labels` or where COCO keeps them.
        instances: a COCO instances file beside panoptic labels, for AP and for uncut masks.
        things, stuff: class names. When only one kind is named, the rest are of the other.
    """
    labels, images = Path(labels).absolute(), Path(images).absolute()
    masks, instances = (Path(path).absolute() if path else None for path in (masks, instances))
    for path in (labels, images, instances):
        if path and not path.exists():
            raise UserError(f"{path} does not exist. Check the paths of the dataset.")
    source = Source(labels, images, masks, instances, ThingStuffNames(things, stuff))
    categories, masks = source.describe()
    register_source(name, replace(source, masks=masks), categories)


def register_source(
    name: str, source: Source, categories: Categories, merged_things: bool = False
) -> None:
    metadata = register_classes(name, categories, merged_things)
    metadata.set(panoptic_comp=(source, categories), image_root=str(source.images))
    if source.masks:
        metadata.set(panoptic_json=str(source.labels), panoptic_root=str(source.masks))
    if source.instances:
        metadata.set(json_file=str(source.instances))
    DatasetCatalog.pop(name, None)
    DatasetCatalog.register(name, partial(_dataset_dicts, source))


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
            register_dataset(name, *builtin[name])
        except UserError as error:
            raise UserError(
                f'{error}\nThe config asks for "{name}", which is looked for under '
                "DETECTRON2_DATASETS (by default ./datasets). For your own data, set "
                "PANOPTIC_COMP.DATA.TRAIN.LABELS and .IMAGES, and likewise TEST."
            ) from error
    source, categories = MetadataCatalog.get(name).panoptic_comp
    return source, categories


def builtin_files() -> dict[str, tuple[Any, ...]]:
    """The arguments of `register_dataset`, by name."""
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    coco, cityscapes, scenes = root / "coco", root / "cityscapes", root / "scenes"
    files: dict[str, tuple[Any, ...]] = {}
    for split in ("train", "val"):
        instances = coco / f"annotations/instances_{split}2017.json"
        files[f"panoptic_comp_coco_{split}"] = (
            coco / f"annotations/panoptic_{split}2017.json",
            coco / f"{split}2017",
            None,
            instances if instances.exists() else None,
        )
        files[f"panoptic_comp_cityscapes_{split}"] = (
            cityscapes / "gtFine" / split,
            cityscapes / "leftImg8bit" / split,
        )
        instances = scenes / f"instances_{split}.json"
        files[f"panoptic_comp_scenes_{split}"] = (
            scenes / f"{split}.json",
            scenes / "images",
            None,
            instances if instances.exists() else None,
        )
    return files


def _dataset_dicts(source: Source) -> list[Record]:
    dataset = source.read()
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
