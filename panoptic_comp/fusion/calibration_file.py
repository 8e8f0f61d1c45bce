"""Fusion's fitted settings, and the JSON file that holds them by class name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.orders import DEFAULT_ORDER, ClassPriors, build_order

VERSION_KEY, VERSION = "calibration_format_version", 1


class RunWeights(NamedTuple):
    """How much one run of an ensemble counts for each semantic channel."""

    run: str
    fingerprint: str  # of its semantic head's parameters
    weights: dict[str, float]


@dataclass(frozen=True, eq=False)
class Calibration:
    things: Sequence[str]
    order: str = DEFAULT_ORDER
    score_threshold: float = 0.5
    class_thresholds: Mapping[str, float] = field(default_factory=dict)
    erase_below: float = 0.0
    priors: ClassPriors | None = None
    # UPSNet's panoptic head did better than any setting of the greedy merge.
    keeps_panoptic_head: bool = False
    ensemble: Sequence[RunWeights] = ()  # empty for equal weights

    def with_threshold(self, threshold: float) -> "Calibration":
        """One score threshold for all the classes, in place of their own."""
        return replace(self, score_threshold=threshold, class_thresholds={})

    def merger(self, heads: Collection[str] = (), **limits: Any) -> GreedyMerge:
        """`heads` are the model's learned orders; `limits` are further fields of `GreedyMerge`."""
        return GreedyMerge(
            np.array([self.class_thresholds.get(n, self.score_threshold) for n in self.things]),
            build_order(self.order, self.priors, heads),
            erase_below=self.erase_below,
            **limits,
        )

    def to_json(self) -> dict[str, Any]:
        priors = self.priors
        classes: dict[str, dict[str, Any]] = {name: {} for name in self.things}
        for name, threshold in self.class_thresholds.items():
            classes[name]["score_threshold"] = threshold
        for index, name in enumerate(self.things):
            if priors:
                counts = zip(self.things, priors.counts[index].tolist(), strict=True)
                classes[name] |= {
                    "rank": float(priors.ranks[index]),
                    "rank_beside_size": float(priors.ranks_beside_size[index]),
                    "in_front_of": {other: count for other, count in counts if count},
                }
        return {
            VERSION_KEY: VERSION,
            "keep_panoptic_head": self.keeps_panoptic_head,
            "order": self.order,
            "score_threshold": self.score_threshold,
            "erase_below": self.erase_below,
            "size_weight": priors.size_weight if priors else None,
            "classes": classes,
            "ensemble": [entry._asdict() for entry in self.ensemble],
        }


def read_calibration(path: Path, things: Sequence[str]) -> Calibration:
    """The settings for `things`. Those that the file does not name get its global ones."""
    return parse_calibration(read_json(path), things, path)


def parse_calibration(content: Any, things: Sequence[str], path: Path) -> Calibration:
    """`content` is what `Calibration.to_json` gave, and `path` the file that held it."""
    try:
        if content[VERSION_KEY] > VERSION:
            raise UserError(f"{path} was written by a newer panoptic-comp. Upgrade to open it.")
        if foreign := [name for name in content["classes"] if name not in things]:
            raise UserError(
                f"{path} was fitted for other thing classes: {', '.join(foreign[:8])}. "
                "Calibrate again with this model or dataset."
            )
        entries = [content["classes"].get(name, {}) for name in things]
        return Calibration(
            things,
            str(content["order"]),
            _share(content["score_threshold"]),
            {
                name: _share(entry["score_threshold"])
                for name, entry in zip(things, entries, strict=True)
                if "score_threshold" in entry
            },
            _share(content["erase_below"]),
            _priors(entries, things, content["size_weight"]),
            bool(content["keep_panoptic_head"]),
            [RunWeights(**entry) for entry in content["ensemble"]],
        )
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} is not a calibration: {cause}. Make one with `panoptic-comp calibrate`."
        ) from error


def _share(value: Any) -> float:
    if not 0 <= float(value) <= 1:
        raise ValueError(f"the threshold {value} is not between 0 and 1")
    return float(value)


def _priors(
    entries: Sequence[Mapping[str, Any]], things: Sequence[str], size_weight: Any
) -> ClassPriors | None:
    if size_weight is None:
        return None
    return ClassPriors(
        np.array(
            [[int(e.get("in_front_of", {}).get(name, 0)) for name in things] for e in entries]
        ),
        np.array([float(entry.get("rank", 0)) for entry in entries]),
        np.array([float(entry.get("rank_beside_size", 0)) for entry in entries]),
        float(size_weight),
    )
