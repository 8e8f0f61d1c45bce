"""Which image of one file is which image of another."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.photos import name_key
from panoptic_comp.errors import UserError


def pair_images(
    wanted: Sequence[Record], others: Sequence[Record], path: Path, noun: str
) -> list[Record | None]:
    """Each wanted image's record among `others`, which are from `path` and may have no `name`.

    Two exports of one dataset often number it differently, so names count for more than ids. Ids
    decide only where names agree with them, or where no name is shared.
    """
    by_key = {image_key(other["image_id"]): other for other in others}
    by_id = [by_key.get(image_key(record["image_id"])) for record in wanted]
    if all(b and b["name"] == a["name"] for a, b in zip(wanted, by_id, strict=True)):
        return by_id
    by_name = _by_name(wanted, others)
    if not any(by_name) and any(other["image_id"] != other["name"] for other in others):
        # Two tools may put different folders in front of the names, which still beat the ids.
        by_name = _by_name(wanted, others, with_folders=False)
    if not any(by_name):
        return by_id
    # A name that fits several images is settled by the id, if that is one of theirs.
    by_name = [
        [other for other in found if other is same_id] or found
        for found, same_id in zip(by_name, by_id, strict=True)
    ]
    owners: dict[int, Record] = {}
    for record, found in zip(wanted, by_name, strict=True):
        if len(found) > 1 or (found and owners.setdefault(id(found[0]), record) is not record):
            raise UserError(
                f"{path}: file names do not tell which {noun} is for {record['name']}. Let the "
                "names in both files start from the same folder."
            )
    return [found[0] if found else None for found in by_name]


def _by_name(
    wanted: Sequence[Record], others: Sequence[Record], with_folders: bool = True
) -> list[list[Record]]:
    """The same path or, since the two may start from different folders, one ending in the other.

    Failing both, the extension may differ: some tools list a label PNG's name as the image's.
    """
    namesakes = defaultdict(list)
    for other in others:
        if other["name"]:
            path = PurePosixPath(name_key(other["name"]))
            namesakes[path.stem].append((path, other))
    found = []
    for record in wanted:
        own = PurePosixPath(name_key(record["name"]))
        near = [
            (p, other)
            for p, other in namesakes[own.stem]
            if not with_folders or _same_ending(p.parent, own.parent)
        ]
        found.append(
            [other for path, other in near if path == own]
            or [other for path, other in near if path.name == own.name]
            or [other for _, other in near]
        )
    return found


def _same_ending(first: PurePosixPath, second: PurePosixPath) -> bool:
    return all(a == b for a, b in zip(first.parts[::-1], second.parts[::-1], strict=False))
