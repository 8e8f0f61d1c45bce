"""A COCO instances file beside panoptic labels, for the masks as they were drawn."""

from pathlib import Path

from panoptic_comp.data.coco_instances import read_labels
from panoptic_comp.data.coco_json import ThingStuffNames, expecting_coco, image_key
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json


def with_uncut_masks(truth: Dataset, path: Path) -> Dataset:
    """The dataset, with each image's record in the file as `uncut`. Classes are matched by name."""
    content, things = read_json(path), truth.categories.names[: truth.categories.num_things]
    keys = {image_key(record["image_id"]) for record in truth.records}
    with expecting_coco(path):
        absent = keys - {image_key(image["id"]) for image in content["images"]}
        unnamed = set(things) - {str(entry["name"]) for entry in content["categories"]}
        if absent or unnamed:
            lack = f"image {min(absent)}" if absent else f'"{min(unnamed)}"'
            raise UserError(f"{path} lacks {lack}. Give the instances file of the same dataset.")
        # Collected, since an image without annotations needs no note here: it has no things.
        problems = Problems(collect=True)
        file = read_labels(content, path, None, ThingStuffNames(things), problems)
    if problems.errors:
        raise UserError(problems.errors[0])
    class_map = file.categories.indices_in(truth.categories)
    by_key = {image_key(record["image_id"]): record for record in file.records}

    def uncut(record: Record) -> Record:
        found = by_key.get(image_key(record["image_id"]), {**record, "shapes": []})
        if (found["height"], found["width"]) != (record["height"], record["width"]):
            raise UserError(
                f"{path} lists {record['name']} in another size than the labels do. "
                "Give the instances file of the same dataset."
            )
        return {**found, "class_map": class_map}

    return Dataset(truth.categories, [{**r, "uncut": uncut(r)} for r in truth.records])
