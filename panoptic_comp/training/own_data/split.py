"""Choosing the images that a run trains on, and those that it is calibrated and scored on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panoptic_comp.data.dataset import Record, is_empty, listed_segments
from panoptic_comp.data.duplicates import group_copies
from panoptic_comp.errors import UserError

_HELD_OUT_SHARE = 0.15
# A larger group, such as the frames of a fixed camera, would take too much from training.
_MAX_GROUP_SHARE = 0.5


class Split(NamedTuple):
    train: list[Record]
    validation: list[Record]
    is_held_out: bool  # The validation images were taken from the training set.
    caveat: str = ""  # what a reader of the score must know


def split_images(train: list[Record], validation: list[Record], limit: int) -> Split:
    """At most `limit` validation images, none of which is a copy of a training image.

    They are the user's own if any of those can serve, and otherwise come from the training set.
    """
    train, validation = (sorted(side, key=lambda r: r["name"]) for side in (train, validation))
    train_groups, validation_groups = np.split(group_copies(train + validation), [len(train)])
    is_new = ~np.isin(validation_groups, train_groups)
    unseen = [record for record, new in zip(validation, is_new, strict=True) if new]
    left_out = []
    if copies := len(validation) - len(unseen):
        left_out.append(f"{copies} that are copies or near copies of training images")
    if len(unseen) > limit:
        left_out.append(f"{len(unseen) - limit} that would take too long")
    caveat = f"Of your {len(validation)} validation images, it leaves out {' and '.join(left_out)}."
    if any(not is_empty(record) for record in unseen):
        count = min(limit, len(unseen))
        spread = [unseen[number * len(unseen) // count] for number in range(count)]
        return Split(train, spread, False, caveat if left_out else "")
    split = _hold_out(train, train_groups, limit)
    return split._replace(caveat=split.caveat or (caveat if left_out else ""))


def _hold_out(records: list[Record], groups: np.ndarray, limit: int) -> Split:
    labelled = [index for index, record in enumerate(records) if not is_empty(record)]
    if len(labelled) < 2:
        raise UserError(
            f"Only {len(labelled)} image(s) have labels. Label at least two: one to train on, and "
            "one to score the model."
        )
    wanted = min(limit, len(labelled) - 1, max(1, round(_HELD_OUT_SHARE * len(records))))
    held, caveat = _draw_groups(records, groups, wanted), ""
    if held.isdisjoint(labelled):
        # Neighbours in name are usually neighbours in time, so the last are the least alike.
        held = set(labelled[-wanted:])
        if len(set(groups[labelled])) > 1:
            smallest = Counter(groups[labelled].tolist()).most_common()[-1][0]
            held = set(np.flatnonzero(groups == smallest).tolist())
        else:
            caveat = "It is too high for new scenes, since all the images are near copies."
    return Split(
        [record for index, record in enumerate(records) if index not in held],
        [records[index] for index in sorted(held)][:limit],
        True,
        caveat,
    )


def _draw_groups(records: Sequence[Record], groups: np.ndarray, wanted: int) -> set[int]:
    """Whole groups at random, as long as every class keeps half of its images for training."""
    classes = [{s["category_id"] for s in listed_segments(record) or []} for record in records]
    spare = {name: count // 2 for name, count in Counter(c for i in classes for c in i).items()}
    members = np.split(groups.argsort(kind="stable"), np.flatnonzero(np.diff(np.sort(groups))) + 1)
    held: set[int] = set()
    for number in np.random.default_rng(0).permutation(len(members)):
        indices = members[number].tolist()
        needed = Counter(name for index in indices for name in classes[index])
        fits = len(held) + len(indices) <= min(2 * wanted, _MAX_GROUP_SHARE * len(records))
        if len(held) < wanted and fits and all(spare[name] >= n for name, n in needed.items()):
            held.update(indices)
            spare.update({name: spare[name] - count for name, count in needed.items()})
    return held
