"""Merging any framework's result files into COCO panoptic files."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.results import MaskResults, SemanticPNGs
from panoptic_comp.data.shapes import background_of
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import Calibration, read_calibration
from panoptic_comp.fusion.pasted_masks import NO_STUFF, PastedMasks, StuffRuns, Thing
from panoptic_comp.fusion.run_lengths import runs_of, spans_of_mask
from panoptic_comp.inference.output_folder import OutputFolder
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)


class ResultFiles:
    """Each image's masks and stuff, at the image's own size."""

    def __init__(
        self,
        dataset: Dataset,
        instances: Path,
        semantic: Path | None = None,
        numbering: str = "ids",
        may_have_more: bool = False,
    ) -> None:
        """
        Args:
            semantic: a folder of PNGs in that `numbering`, or a second results file.
            may_have_more: results for other images than the dataset's are passed over.
        """
        self.categories = dataset.categories
        self.things = MaskResults(instances, self.categories)
        self.things.check_images(dataset.records, may_have_more)
        self.semantic: MaskResults | SemanticPNGs | None = None
        if semantic and semantic.is_dir():
            self.semantic = SemanticPNGs(semantic, self.categories, numbering)
            self.semantic.check_images(dataset.records)
        elif semantic:
            self.semantic = MaskResults(semantic, self.categories)
            self.semantic.check_images(dataset.records, may_have_more)

    def __call__(self, record: Record) -> PastedMasks:
        size, is_thing = (record["height"], record["width"]), self.categories.is_thing
        background = background_of(self.categories)
        classes = np.full(size, NO_STUFF if background is None else background, dtype=np.int32)
        if isinstance(self.semantic, SemanticPNGs):
            classes = self.semantic.classes(record)
        patches = (
            list(self.semantic.masks(record)) if isinstance(self.semantic, MaskResults) else []
        )
        things = []
        for mask, category, score in self.things.masks(record):
            if not is_thing(category):
                patches.append((mask, category, score))
            elif len(spans := spans_of_mask(mask)):
                things.append(Thing(category, score, spans))
        for mask, category, _ in sorted(patches, key=lambda patch: (patch[2], -patch[0].sum())):
            classes[mask] = category
        starts, classes = runs_of(classes)
        stuff = StuffRuns(starts, np.where(classes < self.categories.num_things, NO_STUFF, classes))
        return PastedMasks(things, stuff, size, size)


def fusion_settings(
    categories: Categories, file: Path | None, order: str | None, score_threshold: float | None
) -> Calibration:
    """The calibration file's or the default ones, with what is given overruling them."""
    things = categories.thing_names
    settings = read_calibration(file, things) if file else Calibration(things)
    if score_threshold is not None:
        if not 0 <= score_threshold <= 1:
            raise UserError(f"The score threshold {score_threshold} is not between 0 and 1.")
        settings = settings.with_threshold(score_threshold)
    if settings.erase_below:
        logger.warning("No stuff is erased: result files do not hold its probabilities.")
    return replace(settings, order=order or settings.order)


def fuse_files(
    dataset: Dataset,
    results: ResultFiles,
    settings: Calibration,
    out: Path,
    min_stuff_area: int | None = None,
) -> None:
    """Write `panoptic.json` and `panoptic/`, with every image of the dataset."""
    merger = settings.merger(min_stuff_area=min_stuff_area)
    names = {record["image_id"]: record["name"] for record in dataset.records}
    with OutputFolder(out, dataset.categories, names) as folder:
        for record in tqdm(dataset.records, "Fusing", unit="image"):
            folder.add(record["image_id"], merger.merge(results(record)))
    logger.info("The order was %s.", settings.order)
