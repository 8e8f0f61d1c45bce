"""Labelled images with a model's masks, kept small so that they can be merged many times."""

import pickle
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.labels import has_uncut_masks, read_panoptic, read_uncut_masks
from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.quality import count_image
from panoptic_comp.fusion.calibration.pairs import find_pairs, matched_masks
from panoptic_comp.fusion.calibration_file import Calibration, RunWeights
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.pasted_masks import PastedMasks
from panoptic_comp.structures import Categories, Panoptic

FOLDS = 5


class Sample(NamedTuple):
    truth: Panoptic
    masks: PastedMasks
    # An ensemble's, with semantic weights that were fitted without this image's fold.
    weighted: PastedMasks | None


class Samples:
    """Images are dealt into folds in turn. Counts are (images, classes, 6), from `count_image`."""

    def __init__(
        self,
        categories: Categories,
        heads: Collection[str] = (),
        min_overlap: float = 0.2,
        **limits: Any,
    ) -> None:
        """`heads` and `limits` are those of `Calibration.merger`."""
        self.categories = categories
        self.heads = heads
        self.min_overlap = min_overlap
        self.limits = limits
        self.pairs: list[np.ndarray] = []
        self.own_counts: list[np.ndarray] = []
        # An ensemble's semantic weights, as they were fitted on all the images.
        self.ensemble: Sequence[RunWeights] = ()
        self.has_confidence = self.has_uncut_masks = False
        self._packed: list[bytes] = []

    def __len__(self) -> int:
        return len(self._packed)

    @property
    def folds(self) -> np.ndarray:
        return np.arange(len(self)) % FOLDS

    def add(
        self,
        record: Record,
        masks: PastedMasks,
        own: Panoptic | None = None,
        weighted: PastedMasks | None = None,
    ) -> None:
        """`own` is what the model's own merger made of the image."""
        truth = read_panoptic(record)
        if own is not None:
            self.own_counts.append(self._count(truth, own))
        self.has_confidence = masks.stuff_runs.confidence is not None
        self.has_uncut_masks = has_uncut_masks(record)
        self.pairs.append(self._pairs(record, truth, masks))
        self._packed.append(zlib.compress(pickle.dumps(Sample(truth, masks, weighted)), 1))

    def _pairs(self, record: Record, truth: Panoptic, masks: PastedMasks) -> np.ndarray:
        things = self.categories.num_things
        if has_uncut_masks(record):
            return find_pairs(read_uncut_masks(record, truth, things), truth, self.min_overlap)
        truth = _resized(truth, masks.size)
        return find_pairs(matched_masks(masks, truth, things), truth, self.min_overlap)

    def counts(
        self, variants: Sequence[Sequence[Calibration]], title: str
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each image's fold and (variants, classes, 6) counts. A variant has settings by fold."""
        mergers = [[self._merger(settings) for settings in variant] for variant in variants]
        for fold, packed in zip(self.folds, tqdm(self._packed, title, unit="image"), strict=True):
            truth, masks, weighted = pickle.loads(zlib.decompress(packed))
            merged = (
                merger[fold].merge(weighted if variant[fold].ensemble else masks)
                for merger, variant in zip(mergers, variants, strict=True)
            )
            yield fold, np.stack([self._count(truth, panoptic) for panoptic in merged])

    def _merger(self, settings: Calibration) -> GreedyMerge:
        return settings.merger(self.heads, **self.limits)

    def _count(self, truth: Panoptic, prediction: Panoptic) -> np.ndarray:
        return count_image(truth, prediction, match(truth, prediction), self.categories)


def _resized(truth: Panoptic, size: tuple[int, ...]) -> Panoptic:
    """A very large image's canvas is smaller than its labels."""
    ids = Image.fromarray(truth.ids).resize((size[1], size[0]), Image.Resampling.NEAREST)
    return Panoptic(np.asarray(ids), truth.segments)
