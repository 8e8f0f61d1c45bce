"""From a record to a model's input. Training targets are derived here, from the labels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.data.detection_utils import build_augmentation
from detectron2.structures import Boxes, Instances

from panoptic_comp.config.data import trains_on_uncut_masks
from panoptic_comp.config.model import merges_things, resizes_by_itself
from panoptic_comp.data.copy_paste import CopyPaste, Donors, TrainingImage
from panoptic_comp.data.cores import keep_freed_memory
from panoptic_comp.data.dataset import BULKY_KEYS, Record
from panoptic_comp.data.id_maps import tight_boxes
from panoptic_comp.data.images import colors_to_ids, ids_to_colors
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic, read_uncut_patches
from panoptic_comp.data.masks import SegmentMasks
from panoptic_comp.data.outlines import Patch
from panoptic_comp.structures import Segment
from panoptic_comp.structures.run_lengths import row_runs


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
    """Gives `image` and, in training, `instances`, `sem_seg` and perhaps `depth_pairs`."""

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
        copy_paste: CopyPaste | None = None,
        depth_pairs: bool = False,
    ) -> None:
        """
        Args:
            merged_things: semantic targets are 0 for any thing, and stuff counts from 1.
            partial_stuff: an image without stuff gets no semantic targets.
            uncut_masks: masks and boxes take in the hidden parts that the labels have.
            depth_pairs: also give, whole, the pasted things and those that they hide.
        """
        self.is_train = is_train
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.num_things = num_things
        self.merged_things = merged_things
        self.ignore_value = ignore_value
        self.partial_stuff = partial_stuff
        self.uncut_masks = uncut_masks
        self.copy_paste = copy_paste
        self.depth_pairs = depth_pairs

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, donors: Donors = (), augmented: bool = True
    ) -> dict[str, Any]:
        """Copy-paste takes its things from `donors`, and is off without them.

        Without `augmented`, a training image is only resized, as a test image is.
        """
        num_things, paste = cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.PANOPTIC_COMP.COPY_PASTE
        copy_paste = None
        if paste.PROBABILITY and len(donors):
            copy_paste = CopyPaste(
                donors, num_things, paste.PROBABILITY, paste.MAX_THINGS, cfg.INPUT.FORMAT
            )
        augmentations = build_augmentation(cfg, is_train and augmented)
        augmentations[0] = AtLeastOnePixel(augmentations[0])
        if resizes_by_itself(cfg) and not is_train:
            augmentations = []
        if is_train and augmented and cfg.INPUT.CROP.ENABLED:
            augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
        return {
            "is_train": is_train,
            "augmentations": augmentations,
            "image_format": cfg.INPUT.FORMAT,
            "num_things": num_things,
            "merged_things": merges_things(cfg),
            "ignore_value": cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE,
            "partial_stuff": cfg.PANOPTIC_COMP.DATA.PARTIAL_STUFF,
            "uncut_masks": trains_on_uncut_masks(cfg),
            "copy_paste": copy_paste,
            "depth_pairs": bool(copy_paste and cfg.PANOPTIC_COMP.OCCLUSION.HEADS),
        }

    def __call__(self, record: Record) -> dict[str, Any]:
        keep_freed_memory()
        image, transform = self.prepare(read_labelled_photo(record))
        # A test image keeps its labels, which the scores need.
        left_out = BULKY_KEYS if self.is_train else ("annotations",)
        inputs = {key: value for key, value in record.items() if key not in left_out}
        inputs["image"] = image
        if self.is_train:
            panoptic = read_panoptic(record)
            places = panoptic.positions(panoptic.ids)
            pixels = image.numpy().transpose(1, 2, 0)  # Pasting changes the tensor through it.
            labelled = TrainingImage(
                pixels,
                _moved_places(places, len(panoptic.segments), transform),
                [*panoptic.segments],
            )
            if self.copy_paste:
                self.copy_paste(labelled)
            things = inputs["instances"] = self._instances(labelled.places, labelled.segments)
            if self.depth_pairs:
                is_paired = [
                    place in labelled.whole_masks for place in things.gt_masks.ids.tolist()
                ]
                inputs["depth_pairs"] = things[torch.tensor(is_paired, dtype=torch.bool)]
                _uncut(inputs["depth_pairs"], labelled.whole_masks.items())
            if self.uncut_masks:
                drawn = read_uncut_patches(record, panoptic, self.num_things)
                hidden = _moved_hidden_parts(drawn, places, transform)
                _uncut(things, chain(labelled.whole_masks.items(), hidden))
            inputs["sem_seg"] = self._semantic_targets(labelled.places, labelled.segments)
        return inputs

    def prepare(self, photo: np.ndarray) -> tuple[torch.Tensor, T.Transform]:
        """An (H, W, 3) RGB photograph as a (3, h, w) network input, and how it was moved."""
        augmented = T.AugInput(
            cv2.cvtColor(photo, cv2.COLOR_RGB2BGR) if self.image_format == "BGR" else photo
        )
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
        return torch.from_numpy(_looked_up(np.append(self.ignore_value, classes), positions))


def _moved_places(places: np.ndarray, count: int, transform: T.Transform) -> np.ndarray:
    """(h, w) int32. Only maps of bytes are resized with their pixel centres aligned."""
    if count < 256:
        return transform.apply_segmentation(places.astype(np.uint8)).astype(np.int32, order="C")
    return colors_to_ids(transform.apply_segmentation(ids_to_colors(places)))


def _looked_up(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`table[places]`, with one look-up for each run of equal pixels."""
    values, _, lengths = row_runs(places)
    return table[values].repeat(lengths).reshape(places.shape)


def _moved_hidden_parts(
    drawn: Mapping[int, Patch], places: np.ndarray, transform: T.Transform
) -> Iterator[tuple[int, np.ndarray]]:
    """The (h, w) masks of the things that are partly hidden, moved eight at a time as bits."""
    hidden = [
        (p, patch) for p, patch in drawn.items() if (places[patch.window][patch.mask] != p).any()
    ]
    for start in range(0, len(hidden), 8):
        bits = np.zeros(places.shape, dtype=np.uint8)
        for bit, (_, (window, mask)) in enumerate(hidden[start : start + 8]):
            bits[window] |= mask.view(np.uint8) << bit
        bits = np.ascontiguousarray(transform.apply_segmentation(bits))
        for bit, (place, _) in enumerate(hidden[start : start + 8]):
            yield place, bits & (1 << bit) > 0


def _uncut(instances: Instances, whole_masks: Iterable[tuple[int, np.ndarray]]) -> None:
    """Give the things their hidden parts, by place. One with none stays as it is seen."""
    seen, boxes = instances.gt_masks, instances.gt_boxes.tensor.numpy()
    rows = {place: row for row, place in enumerate(seen.ids.tolist())}
    uncut = np.zeros((max(rows, default=0) + 1, *instances.image_size), dtype=bool)
    for place, (x0, y0, x1, y1) in zip(rows, boxes.astype(int), strict=True):
        uncut[place, y0:y1, x0:x1] = seen.id_map.numpy()[y0:y1, x0:x1] == place
    for place, mask in whole_masks:
        if place in rows:
            uncut[place] |= mask
            x, y, width, height = cv2.boundingRect(uncut[place].view(np.uint8))
            boxes[rows[place]] = x, y, x + width, y + height
    seen.uncut = torch.from_numpy(uncut)
