"""Giving a model's predictions the category ids of the dataset that they are made for."""

import logging
from dataclasses import replace
from itertools import count

from panoptic_comp.data.shapes import is_background
from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories, Panoptic

logger = logging.getLogger(__name__)


class DatasetClasses:
    """A model's classes under a dataset's ids, matched by name.

    A test server refuses ids that it does not know, so a class that the dataset lacks is left
    void. COCO's lists of test images name only the things, though: where a file has no stuff,
    the model's stuff is kept, under its own ids.
    """

    def __init__(self, model: Categories, dataset: Categories) -> None:
        # A list of images seldom says which classes are things, so only the model is believed.
        matches = _as_things(model).indices_in(_as_things(dataset))
        listed = {
            entry["id"]: entry for entry in dataset.to_coco() if not is_background(entry["name"])
        }
        ids = [None if match is None else dataset.ids[match] for match in matches]
        if listed and not listed.keys() & ids:
            raise UserError(
                f"The dataset has none of the model's classes ({', '.join(model.names[:4])}, ...). "
                "Classes are matched by name: use a model that was trained on this dataset."
            )
        own = model.to_coco()
        matched = {id_: {**own[i], "id": id_} for i, id_ in enumerate(ids) if id_ is not None}
        entries = listed | matched
        listed_kinds = {entries[id_]["isthing"] for id_ in listed}
        spare_ids = count(1 + max(*dataset.ids, *model.ids, 0))
        for index, entry in enumerate(own):
            if ids[index] is None and entry["isthing"] not in listed_kinds:
                id_ = ids[index] = next(spare_ids) if entry["id"] in entries else entry["id"]
                entries[id_] = {**entry, "id": id_}
        self.categories = Categories.from_coco(entries.values())
        self._indices = [None if id_ is None else self.categories.index_of_id[id_] for id_ in ids]
        if lacking := [name for name, id_ in zip(model.names, ids, strict=True) if id_ is None]:
            logger.warning(
                "The dataset lacks %d of the model's classes (%s, ...), which are left void.",
                *(len(lacking), ", ".join(lacking[:4])),
            )

    def __call__(self, panoptic: Panoptic) -> Panoptic:
        return panoptic.relabelled(self._indices)


def _as_things(categories: Categories) -> Categories:
    return replace(categories, num_things=len(categories))
