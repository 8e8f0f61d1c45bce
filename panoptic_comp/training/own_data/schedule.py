"""A run's length and learning rate, and how far it has come by the clock."""

import math
from dataclasses import dataclass
from time import monotonic

from panoptic_comp.structures import Categories
from panoptic_comp.training.known_classes import ClassChange

# However long the preparations took, training gets this share of the time.
_MIN_TRAINING_SHARE = 0.25
# At the full learning rate, a model forgets more of a known class than a few images teach it.
_KNOWN_RATE = 0.25


def default_steps(images: int) -> int:
    """A small set needs many passes, and a large one few."""
    return max(round(65 * math.sqrt(images)), 2 * images)


def rate_factor(known: Categories, wanted: Categories) -> float:
    """For the learning rate: 1 if all the thing classes are new, and less as more are known."""
    sources = ClassChange(known, wanted).sources[: wanted.num_things or len(wanted)]
    return float(_KNOWN_RATE ** (sum(source is not None for source in sources) / len(sources)))


@dataclass
class Clock:
    """The time of a whole run, which may be spread over several commands. All is in seconds."""

    budget: float
    started: float | None = None  # when this command began; by default, now
    # What earlier commands spent in all, and on training steps alone.
    spent_before: float = 0.0
    trained_before: float = 0.0
    _training_since: float | None = None
    _training_time: float = math.inf

    def __post_init__(self) -> None:
        self._origin = self.started or monotonic()

    def start_training(self, reserve: float) -> None:
        """Give training all the time that is left, less `reserve` for what follows it."""
        left = self.budget - self.spent() - reserve
        self._training_time = max(self.trained_before + left, _MIN_TRAINING_SHARE * self.budget)
        self._training_since = monotonic()

    def spent(self) -> float:
        return self.spent_before + monotonic() - self._origin

    def trained(self) -> float:
        now = monotonic()
        return self.trained_before + now - (self._training_since or now)

    def progress(self) -> float:
        """From 0 to 1, over the training steps."""
        return min(self.trained() / self._training_time, 1.0)
