"""From a record to a model's input. Training targets are derived here, from the labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.structures import Boxes, Instances

from panoptic_comp.config import merges_things, resizes_by_itself, trains_on_uncut_masks
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.images import colors_to_ids, ids_to_colors
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic, read_uncut_masks
from panoptic_comp.data.masks import SegmentMasks, tight_boxes
from panoptic_comp.structures import Segment


class AtLeastOnePixel(T.Augmentation):
    """Detectron2's resize rounds the short side of a very thin image down to nothing."""

    def __init__(self, resize: T.Augmentation) -> None:
        self.resize = resize

    def get_transform(self, image: np.ndarray) -> T.Transform:
        transform = self.resize.get_transform(image)
        if isinstance(transform, T.ResizeTransform):
            transform.new_h, transform.new_w = max(transform.new_h, 1), max(transform.new_w, 1)
        return transform


class PanopticMapper:
    """Gives `image` and, in training, `instances` and `sem_seg`."""

    @configurable
    def __init__(
        self,
        *,
        is_train: bool,
        augmentations: Sequence[T.Augmentation],
        image_format: str,
        num_things: int,
        merged_things: bool = False,
        ignore_value: int = -1,
        partial_stuff: bool = False,
        uncut_masks: bool = False,
    ) -> None:
        """
        Args:
            merged_things: semantic targets are 0 for any thing, and stuff counts from 1.
            partial_stuff: an image without stuff gets no semantic targets.
            uncut_masks: masks and boxes take in the hidden parts that the labels have.
        """
        self.is_train = is_train
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.num_things = num_things
        self.merged_things = merged_things
        self.ignore_value = ignore_value
        self.partial_stuff = partial_stuff
        self.uncut_masks = uncut_masks

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        augmentations = build_augmentation(cfg, is_train)
        augmentations[0] = AtLeastOnePixel(augmentations[0])
        if resizes_by_itself(cfg) and not is_train:
            augmentations = []
        if is_train and cfg.INPUT.CROP.ENABLED:
            augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        return {
            "is_train": is_train,
            "augmentations": augmentations,
            "image_format": cfg.INPUT.FORMAT,
            "num_things": cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            "merged_things": merges_things(cfg),
            "ignore_value": cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE,
            "partial_stuff": cfg.PANOPTIC_COMP.DATA.PARTIAL_STUFF,
            "uncut_masks": trains_on_uncut_masks(cfg),
        }

    def __call__(self, record: Record) -> dict[str, Any]:
        image, transform = self.prepare(read_labelled_photo(record))
        inputs = {key: value for key, value in record.items() if key != "annotations"}
        inputs["image"] = image
        if self.is_train:
            panoptic = read_panoptic(record)
            # As colours, since only uint8 maps are resized with their pixel centres aligned.
            ids = colors_to_ids(transform.apply_segmentation(ids_to_colors(panoptic.ids)))
            positions = panoptic.positions(ids)
            inputs["instances"] = self._instances(positions, panoptic.segments)
            if self.uncut_masks:
                masks = read_uncut_masks(record, panoptic, self.num_things)
                _uncut(inputs["instances"], masks, transform)
            inputs["sem_seg"] = self._semantic_targets(positions, panoptic.segments)
        return inputs

    def prepare(self, photo: np.ndarray) -> tuple[torch.Tensor, T.Transform]:
        """An (H, W, 3) RGB photograph as a (3, h, w) network input, and how it was moved."""
        augmented = T.AugInput(photo[..., ::-1] if self.image_format == "BGR" else photo)
        transform = self.augmentations(augmented)
        return torch.from_numpy(augmented.image.transpose(2, 0, 1).copy()), transform

    def _instances(self, positions: np.ndarray, segments: Sequence[Segment]) -> Instances:
        boxes = tight_boxes(positions, len(segments))
        rows = [
            row
            for row, segment in enumerate(segments)
            if segment.category < self.num_things and not segment.is_crowd and boxes[row].any()
        ]
        return Instances(
            positions.shape,
            gt_boxes=Boxes(torch.from_numpy(boxes[rows]).float()),
            gt_classes=torch.tensor([segments[row].category for row in rows], dtype=torch.int64),
            gt_masks=SegmentMasks(
                torch.from_numpy(positions), torch.tensor(rows, dtype=torch.int32) + 1
            ),
        )

    def _semantic_targets(self, positions: np.ndarray, segments: Sequence[Segment]) -> torch.Tensor:
        classes = np.array([segment.category for segment in segments], dtype=np.int64)
        if self.partial_stuff and (classes < self.num_things).all():
            return torch.full(positions.shape, self.ignore_value)
        if self.merged_things:
            classes = (classes - self.num_things + 1).clip(min=0)
        return torch.from_numpy(np.append(self.ignore_value, classes)[positions])


def _uncut(instances: Instances, masks: dict[int, np.ndarray], transform: T.Transform) -> None:
    """Give the things their hidden parts. One with no entry in `masks` stays as it is seen."""
    seen = instances.gt_masks
    uncut = np.zeros((max(seen.ids.tolist(), default=0) + 1, *instances.image_size), dtype=bool)
    for row, id_ in enumerate(seen.ids.tolist()):
        uncut[id_] = seen.id_map.numpy() == id_
        if id_ in masks:
            whole = np.ascontiguousarray(masks[id_]).view(np.uint8)
            uncut[id_] |= transform.apply_segmentation(whole) > 0
        box = tight_boxes(uncut[id_].view(np.uint8), 1)[0]
        instances.gt_boxes.tensor[row] = torch.from_numpy(box)
    seen.uncut = torch.from_numpy(uncut)
