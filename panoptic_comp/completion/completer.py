"""From a panoptic map to every thing's amodal mask, with one pass of the network for each."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from panoptic_comp.completion.crops import (
    CONTACT,
    OTHER_THING,
    ROLE,
    SEGMENT,
    SUBJECT,
    Crops,
    class_codes,
)
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

# It maps (N, CHANNELS, SIDE, SIDE) crops to (N, 2, SIDE, SIDE): the probability that a cell holds
# a hidden part of the subject, and the logit that the cell's thing is in front of the subject.
Network = Callable[[np.ndarray], np.ndarray]

HIDDEN_THRESHOLD = 0.4
_BATCH_SIZE = 16
# A segment that covers less than this share of a thing is not said to hide it.
_THING_SLIVER, _STUFF_SLIVER = 0.003, 0.03
# Visible labels cannot teach that these kinds of stuff are always behind things.
_BACKDROPS = {"sky", "ceiling", "floor", "road", "pavement", "sidewalk", "playingfield"}


@dataclass(frozen=True)
class _Belief:
    """What the network makes of one thing's crop."""

    hidden: np.ndarray  # (SIDE, SIDE) probabilities, as bytes
    in_front: dict[int, float]  # by place, the logit that a neighbouring thing is in front


class Completer:
    def __init__(self, network: Network, class_names: Sequence[str]) -> None:
        """`class_names` are the classes that the network knows. It completes others too."""
        self.network = network
        self.class_names = tuple(class_names)

    def __call__(self, panoptic: Panoptic, categories: Categories) -> dict[int, Amodal]:
        """Every thing's completion, by segment id. A crowd hides others, and stays as it is."""
        crops = Crops(panoptic, categories, class_codes(categories, self.class_names))
        beliefs = self._beliefs(crops, panoptic)
        names = (categories.names[segment.category] for segment in panoptic.segments)
        can_hide = crops.is_thing | [True, *(not _is_backdrop(name) for name in names)]
        return {
            segment.id: _complete(place, panoptic, crops, beliefs, can_hide)
            for place, segment in enumerate(panoptic.segments, 1)
            if crops.is_thing[place]
        }

    def order(self, panoptic: Panoptic, categories: Categories) -> dict[tuple[int, int], float]:
        """For the ids of things that meet, a logit that the first is in front of the second."""
        crops = Crops(panoptic, categories, class_codes(categories, self.class_names))
        beliefs = self._beliefs(crops, panoptic)
        ids = dict(enumerate((segment.id for segment in panoptic.segments), 1))
        return {
            (ids[front], ids[back]): _lead(beliefs, front, back)
            for place, belief in beliefs.items()
            for other in belief.in_front
            for front, back in [(place, other), (other, place)]
        }

    def _beliefs(self, crops: Crops, panoptic: Panoptic) -> dict[int, _Belief]:
        subjects = [
            place
            for place, segment in enumerate(panoptic.segments, 1)
            if crops.is_thing[place] and not segment.is_crowd
        ]
        beliefs = {}
        for start in range(0, len(subjects), _BATCH_SIZE):
            places = subjects[start : start + _BATCH_SIZE]
            batch = np.stack([crops.planes(place) for place in places])
            for place, planes, output in zip(places, batch, self.network(batch), strict=True):
                # A thread of a thing can slip between the cells, and leave nothing to go by.
                if (planes[ROLE] == SUBJECT).any():
                    beliefs[place] = _read(planes, *output)
        return beliefs


def _is_backdrop(name: str) -> bool:
    """Whether the name's first word says so, as in COCO's "sky-other-merged"."""
    return re.split(r"[\s_-]", name.casefold())[0] in _BACKDROPS


def _read(planes: np.ndarray, hidden: np.ndarray, in_front: np.ndarray) -> _Belief:
    subject = planes[ROLE] == SUBJECT
    near = cv2.dilate(subject.view(np.uint8), np.ones((CONTACT, CONTACT), np.uint8)).view(bool)
    telling = (near | (hidden > HIDDEN_THRESHOLD)) & (planes[ROLE] == OTHER_THING)
    others, groups, cells = np.unique(
        planes[SEGMENT][telling].astype(int), return_inverse=True, return_counts=True
    )
    logits = np.bincount(groups, in_front[telling]) / cells
    levels = np.where(subject, 0, hidden * 255).astype(np.uint8)
    # The hidden part is carried a cell into the visible one, so that enlarging leaves no seam.
    levels = np.where(subject, cv2.dilate(levels, np.ones((3, 3), np.uint8)), levels)
    return _Belief(levels, dict(zip(others.tolist(), logits.tolist(), strict=True)))


def _lead(beliefs: dict[int, _Belief], front: int, back: int) -> float:
    """The logit that `front` is in front of `back`, from the crops of both."""

    def seen_from(place: int, other: int) -> float:
        return beliefs[place].in_front.get(other, 0.0) if place in beliefs else 0.0

    return seen_from(back, front) - seen_from(front, back)


def _complete(
    place: int, panoptic: Panoptic, crops: Crops, beliefs: dict[int, _Belief], can_hide: np.ndarray
) -> Amodal:
    levels = beliefs[place].hidden if place in beliefs else np.zeros((1, 1), np.uint8)
    reach, left, top = crops.enlarge(levels, place, int(255 * HIDDEN_THRESHOLD))
    places = crops.places[top : top + reach.shape[0], left : left + reach.shape[1]]
    visible = places == place
    # Of two things only one is behind, and the other's reach into it is dropped.
    may_hide = can_hide.copy()
    for other in np.flatnonzero(np.bincount(places[reach])).tolist():
        if crops.is_thing[other]:
            may_hide[other] = _lead(beliefs, other, place) > 0
    reach = _joined(reach & may_hide[places], visible)

    areas, area = np.bincount(places[reach]), int(np.count_nonzero(visible))
    # An outline that is a little off lays a sliver on what lies beside it, which hides nothing.
    slivers = np.where(crops.is_thing, _THING_SLIVER * area, _STUFF_SLIVER * (area + areas.sum()))
    named = np.flatnonzero(areas > slivers[: len(areas)]).tolist()
    named.sort(key=lambda other: -areas[other])
    hidden_by = tuple(panoptic.segments[other - 1].id for other in named if other)
    whole = reach | visible if named else visible
    return Amodal.from_crop(whole, (left, top), crops.places.shape, area, hidden_by)


def _joined(hidden: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The hidden part, without any islands that do not reach the visible one."""
    count, pieces = cv2.connectedComponents((hidden | visible).view(np.uint8))
    is_joined = np.zeros(count, dtype=bool)
    is_joined[pieces[visible]] = True
    return hidden & is_joined[pieces]
