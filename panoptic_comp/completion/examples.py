"""Reading what a dataset has to teach about completion."""

from collections.abc import Iterator

import numpy as np
import torch

from panoptic_comp.completion.crops import SEGMENT, Crops
from panoptic_comp.completion.occlusions import Samples
from panoptic_comp.completion.shapes import study
from panoptic_comp.completion.training import Examples
from panoptic_comp.data.amodal import AmodalLabels, read_amodal
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.labels import read_panoptic
from panoptic_comp.structures import Categories, Panoptic

# These take 1.5 GB. Further amodal masks still serve as whole shapes.
_MAX_TRUE_SAMPLES = 20_000


def add_examples(
    examples: Examples, record: Record, categories: Categories, codes: np.ndarray
) -> None:
    """Add one image's. `codes` are the `class_codes` of `categories`."""
    panoptic = read_panoptic(record)
    crops, labels = Crops(panoptic, categories, codes), read_amodal(record, panoptic)
    shapes, layouts = study(panoptic, crops, labels.patches if labels else {})
    examples.shapes += shapes
    examples.layouts += layouts
    if labels and len(examples.true_samples) < _MAX_TRUE_SAMPLES:
        examples.true_samples += _true_samples(panoptic, crops, labels)


def _true_samples(panoptic: Panoptic, crops: Crops, labels: AmodalLabels) -> Iterator[Samples]:
    places = {segment.id: place for place, segment in enumerate(panoptic.segments, 1)}
    in_front = np.zeros((len(places) + 1,) * 2, dtype=np.int8)
    for front, back in labels.in_front:
        in_front[places[back], places[front]] += 1
        in_front[places[front], places[back]] -= 1
    for id_, patch in labels.patches.items():
        place = places[id_]
        planes = crops.planes(place).astype(np.int16)
        hidden = (crops.sample(patch.whole(labels.size), place) > 0) & (planes[SEGMENT] != place)
        fields = planes, hidden, in_front[place, planes[SEGMENT]]
        yield Samples(*(torch.from_numpy(field[None]) for field in fields))
