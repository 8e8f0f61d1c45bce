"""Taking the steps of a calibration one by one, and keeping those that help."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from panoptic_comp.fusion.calibration.gains import Gain, measure_gain
from panoptic_comp.fusion.calibration.samples import Samples
from panoptic_comp.fusion.calibration.steps import (
    Fits,
    held_out_counts,
    propose_erasing,
    propose_orders,
    propose_thresholds,
    with_priors,
)
from panoptic_comp.fusion.calibration_file import Calibration


@dataclass(frozen=True)
class Trial:
    name: str
    gain: Gain  # over the steps kept before it, on held-out images
    is_kept: bool


class Search:
    def __init__(self, samples: Samples, start: Calibration) -> None:
        self.samples = samples
        self.fits = with_priors(samples, start)
        self.counts = held_out_counts(samples, [self.fits], "Merging")[0]
        name = f"start: {start.order} order, threshold {start.score_threshold:g}"
        self.trials = [Trial(name, measure_gain(self.counts, self.counts), True)]

    def run(self, has_panoptic_head: bool = False) -> Calibration:
        """The settings that helped, fitted on all the images."""
        samples = self.samples
        if samples.categories.num_things:
            orders = propose_orders(samples, self.fits)
            orders.pop(self.fits[-1].order, None)
            self._try({f"order {name}": fits for name, fits in orders.items()})
            shared, by_class = propose_thresholds(samples, self.fits)
            self._try({f"threshold {shared[-1].score_threshold:g}": shared})
            self._try({"class thresholds": by_class})
        if samples.ensemble:
            weighted = [replace(fit, ensemble=samples.ensemble) for fit in self.fits]
            self._try({"semantic weights": weighted})
        if samples.has_confidence:
            erasing = propose_erasing(samples, self.fits)
            self._try({f"erasing below {erasing[-1].erase_below:g}": erasing})
        if not samples.own_counts:
            return self.fits[-1]
        gain = measure_gain(np.stack(samples.own_counts), self.counts)
        keeps_head = has_panoptic_head and gain.gain <= 0
        own = "UPSNet's panoptic head" if has_panoptic_head else "the model's own merge"
        self.trials.append(Trial(f"all that, against {own}", gain, not keeps_head))
        return replace(self.fits[-1], keeps_panoptic_head=keeps_head)

    def _try(self, proposals: Mapping[str, Fits]) -> None:
        """Keep the best, if it helps."""
        counts = held_out_counts(self.samples, list(proposals.values()), "Scoring held-out images")
        gains = [measure_gain(self.counts, one) for one in counts]
        helping = [index for index, gain in enumerate(gains) if gain.helps]
        best = max(helping, key=lambda index: gains[index].gain, default=None)
        for index, (name, fits) in enumerate(proposals.items()):
            self.trials.append(Trial(name, gains[index], index == best))
            if index == best:
                self.fits, self.counts = fits, counts[index]
