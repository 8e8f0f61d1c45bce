"""Merging any framework's result files into COCO panoptic files."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from tqdm import tqdm

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.data.results import MaskResults, SemanticPNGs
from panoptic_comp.data.shapes import background_of
from panoptic_comp.errors import UserError
from panoptic_comp.fusion.calibration_file import Calibration, read_calibration
from panoptic_comp.fusion.collage import NO_STUFF, Collage, cut_out
from panoptic_comp.inference.output_folder import claim, output_stems
from panoptic_comp.structures import Categories

logger = logging.getLogger(__name__)


class ResultFiles:
    """Each image's collage, at the image's own size."""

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

    def __call__(self, record: Record) -> Collage:
        size, is_thing = (record["height"], record["width"]), self.categories.is_thing
        background = background_of(self.categories)
        classes = np.full(size, NO_STUFF if background is None else background, dtype=np.int32)
        if isinstance(self.semantic, SemanticPNGs):
            classes = self.semantic.classes(record)
        patches = (
            list(self.semantic.masks(record)) if isinstance(self.semantic, MaskResults) else []
        )
        cutouts = []
        for mask, category, score in self.things.masks(record):
            if not is_thing(category):
                patches.append((mask, category, score))
            elif cutout := cut_out(mask, category, score):
                cutouts.append(cutout)
        for mask, category, _ in sorted(patches, key=lambda patch: (patch[2], -patch[0].sum())):
            classes[mask] = category
        return Collage(
            cutouts, np.where(classes < self.categories.num_things, NO_STUFF, classes), size
        )


def fusion_settings(
    categories: Categories, file: Path | None, order: str | None, score_threshold: float | None
) -> Calibration:
    """The calibration file's or the default ones, with what is given overruling them."""
    things = categories.names[: categories.num_things]
    settings = read_calibration(file, things) if file else Calibration(things)
    if score_threshold is not None:
        if not 0 <= score_threshold <= 1:
            raise UserError(f"The score threshold {score_threshold} is not between 0 and 1.")
        settings = replace(settings, score_threshold=score_threshold, class_thresholds={})
    if settings.erase_below:
        logger.warning("No stuff is erased: result files do not hold its probabilities.")
    return replace(settings, order=order or settings.order)


def fuse_files(
    dataset: Dataset,
    collages: ResultFiles,
    settings: Calibration,
    out: Path,
    min_stuff_area: int | None = None,
) -> None:
    """Write `panoptic.json` and `panoptic/`, with every image of the dataset."""
    merger = settings.merger(dataset.categories.num_stuff, min_stuff_area=min_stuff_area)
    claim(out)
    labels = out / "panoptic.json"
    labels.unlink(missing_ok=True)  # it would describe PNGs that are about to change
    writer = PanopticWriter(labels, dataset.categories)
    records = tqdm(dataset.records, "Fusing", unit="image")
    for record, png in zip(records, _png_names(dataset.records), strict=True):
        writer.add(record["name"], png, merger.merge(collages(record)), record["image_id"])
    writer.finish()
    logger.info("Wrote %d image(s) to %s, in the order %s.", len(records), labels, settings.order)


def _png_names(records: Sequence[Record]) -> list[str]:
    """Named like the images, whose own folders could lead out of ours; numbered if they clash."""
    names = [PurePosixPath(record["name"]).name for record in records]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{number:06}_{name}" for number, name in enumerate(names)]
    stems = output_stems(names)
    return [f"{stems[name]}.png" for name in names]
