"""The keys that name datasets, and say how training reads them."""

from detectron2.config import CfgNode


def add_data_keys(ours: CfgNode) -> None:
    # A dataset by its files. Where LABELS is set, it takes the place of DATASETS.TRAIN or .TEST.
    ours.DATA = CfgNode()
    for split in ("TRAIN", "TEST"):
        files = ours.DATA[split] = CfgNode()
        # A file or folder in one of the formats of docs/label-formats.md.
        files.LABELS = ""
        # The photographs, if not in one of the usual places.
        files.IMAGES = ""
        # Of LABELS that have several splits. By default TRAIN is "train", and TEST is "val".
        files.SPLIT = ""
        # A text file with the names of the only images to use. A relative path is in OUTPUT_DIR.
        files.SUBSET = ""
        # The label PNGs, if not in the folder named like the JSON file or where COCO keeps them.
        files.MASKS = ""
        # A COCO instances file beside panoptic labels. TEST measures AP against it, and not
        # against the visible masks. For TRAIN it turns on UNCUT_MASKS.
        files.INSTANCES = ""
    # Train masks and boxes on the instances as they were drawn, overlaps included.
    ours.DATA.UNCUT_MASKS = False
    # Class names, overruling LABELS. When only one kind is named, the rest are of the other.
    ours.DATA.THINGS = []
    ours.DATA.STUFF = []
    # "crowds" or "objects": what `iscrowd` marks in an instances file that does not show it.
    ours.DATA.ISCROWD = ""
    # True if stuff was labelled in only some images. The others then give no semantic loss,
    # since they would teach that every pixel is a thing.
    ours.DATA.PARTIAL_STUFF = False
    # How many times as often an image with stuff is drawn.
    ours.DATA.STUFF_IMAGE_REPEAT = 1.0
    # The sizes of panoptic_comp_generated_train and _val, which are written to OUTPUT_DIR/data.
    ours.DATA.GENERATED_SCENES = (1000, 100)

    # Pasting things from other training images partly over an image's own.
    ours.COPY_PASTE = CfgNode()
    # The share of the images that it is tried on.
    ours.COPY_PASTE.PROBABILITY = 0.0
    ours.COPY_PASTE.MAX_THINGS = 3


def trains_on_uncut_masks(cfg: CfgNode) -> bool:
    data = cfg.PANOPTIC_COMP.DATA
    return bool(data.UNCUT_MASKS or data.TRAIN.INSTANCES)
