"""Matching the classes of labels, models and predictions by name."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from panoptic_comp.data.coco_json import HOW_TO_NAME_KINDS
from panoptic_comp.data.dataset import Dataset, listed_segments
from panoptic_comp.data.shapes import background_of, is_background
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories
from panoptic_comp.structures.categories import class_key

logger = logging.getLogger(__name__)

_RENAME = "Classes are matched by name: rename them, or use the files that belong together."


def with_classes(
    dataset: Dataset, categories: Categories, source: str, target: str, allow_more: bool = False
) -> Dataset:
    """The dataset, read with the class indices of `categories`.

    Args:
        source, target: where each set of classes comes from, for messages.
        allow_more: a class that `categories` lack becomes void, and is not refused.
    """
    class_map = dataset.categories.indices_in(categories)
    if None in class_map:
        used = used_classes(dataset)
        if foreign := [index for index in used if class_map[index] is None]:
            _check_belong_together(dataset.categories, used, categories, source, target, allow_more)
            logger.warning(
                "%s uses classes that %s lacks, which are left out: %s.",
                *(source, target, _listed(dataset.categories, foreign)),
            )
    return mapped(dataset, categories, class_map)


def with_joined_classes(
    truth: Dataset, predictions: Sequence[Dataset], sources: Sequence[str], target: str
) -> tuple[Dataset, list[list[int | None]]]:
    """The truth with any predicted classes that it lacks, and each prediction's class map.

    Things of a class that only one side has are then scored as false, or as missed.
    """
    joined = own = truth.categories
    own_used = used_classes(truth)
    for predicted, source in zip(predictions, sources, strict=True):
        theirs, used = predicted.categories, used_classes(predicted)
        class_map = theirs.indices_in(joined)
        if not (foreign := [index for index in used if class_map[index] is None]):
            continue
        reverse_map = own.indices_in(theirs)
        # A model that knows every class of the labels is surely meant for them.
        if any(reverse_map[index] is None for index in own_used):
            _check_belong_together(theirs, used, own, source, target, True, own_used)
        logger.warning(
            "%s has classes that %s lacks, and what is predicted of them counts as false: %s.",
            *(source, target, _listed(theirs, foreign)),
        )
        joined = joined.joined(theirs, foreign)
    moved = [joined.index_of_id[id_] for id_ in own.ids]
    used = [moved[index] for index in own_used]
    class_maps = [predicted.categories.indices_in(joined, used) for predicted in predictions]
    return mapped(truth, joined, moved), class_maps


def with_model_classes(
    truth: Dataset, model: Categories, source: str
) -> tuple[Dataset, list[int | None]]:
    """The truth in a model's classes and any more that it uses, and the model's classes' map."""
    own = truth.categories
    class_map = own.indices_in(model)
    used = used_classes(truth) if None in class_map else []
    foreign = [index for index in used if class_map[index] is None]
    if foreign:
        _check_belong_together(own, used, model, source, "the model", allow_more=True)
        logger.warning(
            "%s uses classes that the model lacks, which count as missed: %s.",
            *(source, _listed(own, foreign)),
        )
    joined = model.joined(own, foreign) if foreign else model
    moved: list[int | None] = [joined.index_of_id[id_] for id_ in model.ids]
    return mapped(truth, joined, own.indices_in(joined)), moved


def mapped(dataset: Dataset, categories: Categories, class_map: Sequence[int | None]) -> Dataset:
    """The dataset in `categories`, in which its classes have the indices of `class_map`."""
    if list(class_map) == list(range(len(class_map))):
        return replace(dataset, categories=categories)
    records = [{**record, "class_map": class_map} for record in dataset.records]
    return replace(dataset, categories=categories, records=records)


def used_classes(dataset: Dataset) -> list[int]:
    """The indices of the classes that occur. The dataset must be in its file's own classes."""
    used = set()
    for record in dataset.records:
        if (segments := listed_segments(record)) is None:
            return list(range(len(dataset.categories)))
        used |= {record.get("background"), *(segment["category_id"] for segment in segments)}
    return sorted(used - {None})


def _check_belong_together(
    own: Categories,
    used: Sequence[int],
    other: Categories,
    source: str,
    target: str,
    allow_more: bool,
    other_used: Sequence[int] | None = None,
) -> None:
    """Refuse classes that `other` lacks if they look misnamed, or marked as the wrong kind."""
    class_map = own.indices_in(other, other_used or ())
    foreign = [index for index in used if class_map[index] is None]
    names = [own.names[index] for index in foreign]
    rivals = other.names if other_used is None else [other.names[index] for index in other_used]
    # Labels with no background have stuff of their own, and leave the rest void.
    lacks_background = background_of(other) is None and any(map(is_background, names))
    known = [own.names[i] for i, index in enumerate(own.indices_in(other)) if index is not None]
    fix = None
    if lacks_background or set(map(class_key, names)) & set(map(class_key, rivals)):
        fix = f"The two differ on what is stuff. {HOW_TO_NAME_KINDS}"
    elif (
        not allow_more
        or all(map(is_background, known))
        or set(map(_letters, names)) & set(map(_letters, rivals))
    ):
        fix = _RENAME
    if fix:
        raise UserError(
            f"{source} uses classes that {target} lacks: {_listed(own, foreign)}. {fix}"
        )


def _letters(name: str) -> str:
    """The same for "Traffic_Lights" and "traffic light"."""
    return re.sub(r"[\W_]|s$", "", class_key(name).casefold())


def _listed(categories: Categories, indices: Sequence[int]) -> str:
    more = " and more" if len(indices) > 8 else ""
    return ", ".join(categories.names[index] for index in indices[:8]) + more
