"""Reading Cityscapes straight from the `instanceIds` PNGs of a `gtFine` folder."""

from pathlib import Path

import numpy as np

from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.images import distinct_ids, open_image, read_id_map
from panoptic_comp.errors import UserError
from panoptic_comp.structures import VOID, Categories, Panoptic, Segment

_SUFFIX = "_gtFine_instanceIds.png"
# An instance's pixels hold 1000 * label + number. Stuff and crowds hold the bare label.
_INSTANCES_PER_LABEL = 1000
_FIRST_THING_LABEL = 24

# The 19 labels that the benchmark scores. All others are void.
CATEGORIES = Categories.from_coco(
    {"id": label, "name": name, "color": color, "isthing": label >= _FIRST_THING_LABEL}
    for label, name, color in [
        (7, "road", (128, 64, 128)),
        (8, "sidewalk", (244, 35, 232)),
        (11, "building", (70, 70, 70)),
        (12, "wall", (102, 102, 156)),
        (13, "fence", (190, 153, 153)),
        (17, "pole", (153, 153, 153)),
        (19, "traffic light", (250, 170, 30)),
        (20, "traffic sign", (220, 220, 0)),
        (21, "vegetation", (107, 142, 35)),
        (22, "terrain", (152, 251, 152)),
        (23, "sky", (70, 130, 180)),
        (24, "person", (220, 20, 60)),
        (25, "rider", (255, 0, 0)),
        (26, "car", (0, 0, 142)),
        (27, "truck", (0, 0, 70)),
        (28, "bus", (0, 60, 100)),
        (31, "train", (0, 80, 100)),
        (32, "motorcycle", (0, 0, 230)),
        (33, "bicycle", (119, 11, 32)),
    ]
)


def read_labels(labels: Path, images: Path) -> Dataset:
    """One split, such as `gtFine/val` with `leftImg8bit/val`."""
    records = []
    for path in sorted(labels.glob(f"*/*{_SUFFIX}")):
        image_id = path.name.removesuffix(_SUFFIX)
        name = f"{path.parent.name}/{image_id}_leftImg8bit.png"
        with open_image(path) as png:
            width, height = png.size
        records.append(
            {
                "image_id": image_id,
                "name": name,
                "file_name": str(images / name),
                "height": height,
                "width": width,
                "pan_seg_file_name": str(path),
            }
        )
    if not records:
        raise UserError(
            f"{labels} holds no CITY/*{_SUFFIX} files. "
            "Give a Cityscapes split such as gtFine/val, or a COCO panoptic JSON file."
        )
    return Dataset(CATEGORIES, records)


def read_panoptic(record: Record) -> Panoptic:
    ids = read_id_map(record["pan_seg_file_name"])
    segments = []
    for id_ in distinct_ids(ids):
        is_instance = id_ >= _INSTANCES_PER_LABEL
        index = CATEGORIES.index_of_id.get(id_ // _INSTANCES_PER_LABEL if is_instance else id_)
        if index is not None:
            segments.append(Segment(id_, index, CATEGORIES.is_thing(index) and not is_instance))
    ids[~np.isin(ids, [segment.id for segment in segments])] = VOID
    return Panoptic(ids, tuple(segments))
