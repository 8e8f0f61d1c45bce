"""The classes of a model that was trained by Detectron2's own trainer."""

import logging
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import PanopticFPN

from panoptic_comp.config.model import meta_architecture
from panoptic_comp.files import read_json
from panoptic_comp.modeling.meta_arch.upsnet import UPSNet
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)


def stock_categories(cfg: CfgNode) -> Categories:
    """From the metadata of its datasets where that fits the model; or else numbered."""
    has_stuff = issubclass(meta_architecture(cfg), PanopticFPN | UPSNet)
    things = _classes(cfg, "thing", cfg.MODEL.ROI_HEADS.NUM_CLASSES)
    stuff = _classes(cfg, "stuff", cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES) if has_stuff else []
    entries = things + stuff[1:]  # The semantic head's first channel stands for all things.
    ids = [entry["id"] for entry in entries]
    # Model indices follow the order of the ids, which must be unique over things and stuff.
    is_ordered = all(part == sorted(part) for part in (ids[: len(things)], ids[len(things) :]))
    if len(set(ids)) < len(ids) or not is_ordered:
        entries = [{**entry, "id": id_} for id_, entry in enumerate(entries, 1)]
    return Categories.from_coco(entries)


def _classes(cfg: CfgNode, kind: str, count: int) -> list[dict[str, Any]]:
    """COCO entries for the `count` classes of one `kind`: "thing" or "stuff"."""
    entries = [
        {"id": index + 1, "name": f"{kind} {index}", "isthing": kind == "thing"}
        for index in range(count)
    ]
    for dataset in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        metadata = _metadata(dataset)
        if len(names := metadata.get(f"{kind}_classes", [])) != count:
            continue
        for entry, name in zip(entries, names, strict=True):
            entry["name"] = name
        for entry, color in zip(entries, metadata.get(f"{kind}_colors", []), strict=False):
            entry["color"] = color
        for id_, index in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items():
            if index < count:
                entries[index]["id"] = id_
        return entries
    logger.info("No registered dataset names the model's %s classes, so they are numbered.", kind)
    return entries


def _metadata(dataset: str) -> dict[str, Any]:
    metadata = MetadataCatalog.get(dataset).as_dict() if dataset in MetadataCatalog else {}
    labels = Path(metadata.get("json_file", ""))
    if "thing_classes" in metadata or not labels.is_file():
        return metadata
    # `register_coco_instances` notes the classes only once the dataset has been loaded.
    classes = sorted(read_json(labels)["categories"], key=lambda entry: entry["id"])
    return metadata | {
        "thing_classes": [entry["name"] for entry in classes],
        "thing_dataset_id_to_contiguous_id": {e["id"]: index for index, e in enumerate(classes)},
    }
