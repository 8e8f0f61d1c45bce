"""What is kept of each image once its pixels are gone: enough for every score and comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from panoptic_comp.evaluation.matching import Matching, match
from panoptic_comp.evaluation.occlusion import FOUND, describe_things, groups
from panoptic_comp.evaluation.quality import count_image
from panoptic_comp.structures import Categories, Panoptic

# A predicted thing that matches nothing.
FALSE_THING = np.dtype(
    [
        ("category", np.int32),
        ("score", np.float64),  # NaN if it has none
        ("on_things", np.float64),  # the share of it that lies on true things and crowds
        ("box", np.int32, 4),  # x0, y0, x1, y1
    ]
)


@dataclass(frozen=True)
class ImageScore:
    classes: np.ndarray  # those that occur
    counts: np.ndarray  # their rows of `count_image`
    things: np.ndarray  # of THING
    false_things: np.ndarray  # of FALSE_THING


def score_image(
    truth: Panoptic, prediction: Panoptic, categories: Categories, matching: Matching | None = None
) -> ImageScore:
    matching = matching or match(truth, prediction)
    counts = count_image(truth, prediction, matching, categories)
    classes = np.flatnonzero(counts.any(1))
    return ImageScore(
        classes,
        counts[classes],
        describe_things(truth, prediction, matching, categories.num_things),
        _false_things(truth, prediction, matching, categories.num_things),
    )


def _false_things(
    truth: Panoptic, prediction: Panoptic, matching: Matching, num_things: int
) -> np.ndarray:
    indices = [i for i in matching.false_positives if prediction.segments[i].category < num_things]
    rows = []
    if indices:
        boxes = prediction.boxes()
        on_things = matching.overlaps[1:][truth.classes() < num_things].sum(0)
        shares = on_things[1:] / matching.overlaps[:, 1:].sum(0)
        for index in indices:
            segment = prediction.segments[index]
            score = np.nan if segment.score is None else segment.score
            rows.append((segment.category, score, shares[index], boxes[index]))
    return np.array(rows, dtype=FALSE_THING)


class DatasetScores:
    """All images' scores, as totals in which each image can be given any weight."""

    def __init__(self, images: Sequence[ImageScore], categories: Categories) -> None:
        self.images = images
        self.categories = categories
        self.things = np.concatenate([image.things for image in images])
        self.false_things = np.concatenate([image.false_things for image in images])
        self.groups = groups(self.things)
        self.is_found = self.things["miss"] == FOUND

        def image_of_rows(field: str) -> np.ndarray:
            return np.arange(len(images)).repeat([len(getattr(image, field)) for image in images])

        self.image_of_thing = image_of_rows("things")
        self.image_of_false_thing = image_of_rows("false_things")
        self._image_of_counts = image_of_rows("classes")
        self._counts = np.concatenate([image.counts for image in images])
        self._classes = np.concatenate([image.classes for image in images])
        self._most_confident = np.argsort(-self.false_things["score"], kind="stable")

    @cached_property
    def has_scores(self) -> bool:
        scores = np.append(self.things["score"][self.is_found], self.false_things["score"])
        return bool(len(scores)) and not np.isnan(scores).any()

    def once_each(self) -> np.ndarray:
        return np.ones(len(self.images), dtype=np.int64)

    def counts(self, weights: np.ndarray) -> np.ndarray:
        """The sum of `count_image` over the images."""
        weighted = (weights[self._image_of_counts, None] * self._counts).T
        return np.stack([np.bincount(self._classes, c, len(self.categories)) for c in weighted], 1)

    def false_positives(self, weights: np.ndarray) -> int:
        return int(weights[self.image_of_false_thing].sum())

    def threshold(self, weights: np.ndarray, allowed: float) -> float:
        """The lowest score above which there are no more than `allowed` false things."""
        order = self._most_confident
        beyond = np.searchsorted(
            weights[self.image_of_false_thing[order]].cumsum(), allowed, "right"
        )
        return float(self.false_things["score"][order[beyond]]) if beyond < len(order) else -np.inf

    def recalls(self, weights: np.ndarray, threshold: float = -np.inf) -> dict[str, float | None]:
        """By occlusion group, in percent, of the predictions that score above `threshold`."""
        each = weights[self.image_of_thing]
        found = each * (self.is_found & ~(self.things["score"] <= threshold))
        totals = {name: (found @ members, each @ members) for name, members in self.groups.items()}
        return {
            name: float(100 * hit / all_) if all_ else None for name, (hit, all_) in totals.items()
        }
