"""Our config keys. "Thesis" is Sarkaar 2020; docs/methods.md explains the choices."""

from detectron2.config import CfgNode

from panoptic_comp.structures import Categories

FORMAT_VERSION = 1
ENSEMBLE = "PanopticEnsemble"


def add_panoptic_comp_config(cfg: CfgNode) -> None:
    """Add `cfg.PANOPTIC_COMP`, with the thesis's values for COCO."""
    ours = cfg.PANOPTIC_COMP = CfgNode()
    # The layout of run folders and checkpoints.
    ours.FORMAT_VERSION = FORMAT_VERSION

    # A dataset by its files. Where LABELS is set, it takes the place of DATASETS.TRAIN or .TEST.
    ours.DATA = CfgNode()
    for split in ("TRAIN", "TEST"):
        files = ours.DATA[split] = CfgNode()
        # A COCO panoptic or instances file, or a Cityscapes folder such as gtFine/train.
        files.LABELS = ""
        files.IMAGES = ""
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

    # Filled from the dataset by `configure_datasets`. Things come first.
    ours.CLASSES = CfgNode()
    ours.CLASSES.NAMES = []
    ours.CLASSES.IDS = []
    ours.CLASSES.COLORS = []
    ours.CLASSES.NUM_THINGS = 0
    # Take COCO's 133 instead, for weights from the model zoo. Predicting then needs no dataset.
    ours.CLASSES.COCO = False

    # UPSNet adds res5's global average, through a linear layer, to the P5 lateral.
    ours.GLOBAL_CONTEXT = False

    # For `build_timm_fpn_backbone`.
    ours.TIMM = CfgNode()
    ours.TIMM.CNN = "resnet18.a1_in1k"
    # A ViT that supplies strides 16 and 32, leaving 4 and 8 to the CNN.
    ours.TIMM.VIT = ""
    # The blocks whose outputs are concatenated, counted from 1.
    ours.TIMM.VIT_BLOCKS = (8, 12)
    ours.TIMM.PRETRAINED = True
    ours.TIMM.FREEZE = False

    ours.SEMANTIC_HEAD = CfgNode()
    # Widths of the deformable convs that the pyramid's levels share.
    ours.SEMANTIC_HEAD.CONV_DIMS = (256, 128, 128)
    # PanopticFPN's layout, with one channel for all things, in place of one for every class.
    ours.SEMANTIC_HEAD.MERGED_THINGS = False

    ours.PANOPTIC_HEAD = CfgNode()
    # The share of instances kept in training; the others teach the unknown class.
    ours.PANOPTIC_HEAD.KEEP_FRACTION = 0.7
    ours.PANOPTIC_HEAD.SCORE_THRESH = 0.6
    # Class-agnostic, on boxes.
    ours.PANOPTIC_HEAD.NMS_THRESH = 0.5
    # A mask is pruned when better masks of its class cover more than this share of it.
    ours.PANOPTIC_HEAD.OVERLAP_THRESH = 0.3
    # Smaller stuff becomes void. In pixels of the original image.
    ours.PANOPTIC_HEAD.MIN_STUFF_AREA = 4096

    # The greedy merge. It takes the panoptic head's place if any of these is set, or if the model
    # has no panoptic loss. Its score and overlap thresholds are MODEL.PANOPTIC_FPN.COMBINE's.
    ours.FUSION = CfgNode()
    # A file from `panoptic-comp calibrate`.
    ours.FUSION.CALIBRATION = ""
    # An order, or several with commas to vote. By default the calibration's, or else "size+".
    ours.FUSION.ORDER = ""
    # Unknown erasing: stuff of a lower mean probability becomes void. The report takes 0.5.
    ours.FUSION.ERASE_BELOW = 0.0

    # For predicting and evaluating with a run folder: further runs with the same classes.
    ours.ENSEMBLE = CfgNode()
    ours.ENSEMBLE.RUNS = []
    # If any are named, stuff comes only from these, and the others give only things.
    ours.ENSEMBLE.STUFF_RUNS = []

    ours.OCCLUSION = CfgNode()
    # The learned orders to train: any of "SRM", "OCFusion" and "OCFusion+".
    ours.OCCLUSION.HEADS = []
    # Train only those, on the trained model in MODEL.WEIGHTS.
    ours.OCCLUSION.FREEZE_MODEL = False
    # Two masks are an occlusion pair if they share this much of either.
    ours.OCCLUSION.MIN_OVERLAP = 0.2
    # OCFusion's widths.
    ours.OCCLUSION.CONV_DIM = 512
    ours.OCCLUSION.FC_DIM = 1024

    ours.MIXTURE = CfgNode()
    # M in eq. 3.1. 0 gives four per thing class, at least 32 and at most 1024.
    ours.MIXTURE.COMPONENTS = 0
    # Also fit to features from around the objects (table 4.9).
    ours.MIXTURE.BACKGROUND = True
    # Bounds on the sample: images read, and feature vectors kept from them.
    ours.MIXTURE.MAX_IMAGES = 10_000
    ours.MIXTURE.MAX_FEATURES = 200_000

    ours.CLASSIFIER = CfgNode()
    # Weigh the posteriors by foreground attention (table 4.7).
    ours.CLASSIFIER.ATTENTION = True
    # How many times each ground-truth box is a foreground RoI; 1 is table 4.8's "without".
    ours.CLASSIFIER.REPEATS = 4
    # Also take the proposals that match a ground-truth box as foreground. The thesis does not.
    ours.CLASSIFIER.MATCHED_PROPOSALS = False
    ours.CLASSIFIER.BACKGROUND_PER_FOREGROUND = 4
    ours.CLASSIFIER.MAX_ROIS = 512
    # The one key here for SoftCompositionalROIHeads: how often it corrects a box in testing.
    ours.CLASSIFIER.PASSES = 2

    # In testing, once the detections have masks.
    ours.RESCORING = CfgNode()
    # The power in a score of the semantic head's belief in that class, inside the mask. It needs
    # a semantic channel for each thing class.
    ours.RESCORING.SEMANTIC_WEIGHT = 0.0
    # Drop the detections whose masks repeat better ones.
    ours.RESCORING.MASK_NMS = False

    # Widths of the convs before the dense layers of the box-regression branch.
    ours.BOX_BRANCH = CfgNode()
    ours.BOX_BRANCH.CONV_DIMS = (128, 64)

    # Widths of the convs before the dense layer of the Subject Attention Module.
    ours.SUBJECT_ATTENTION = CfgNode()
    ours.SUBJECT_ATTENTION.CONV_DIMS = (128, 32)

    # Six of the eight. The others are MODEL.SEM_SEG_HEAD.LOSS_WEIGHT and
    # MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT.
    ours.LOSS_WEIGHTS = CfgNode()
    ours.LOSS_WEIGHTS.CLASS = 1.0
    ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION = 1.0
    ours.LOSS_WEIGHTS.MASK = 1.0
    ours.LOSS_WEIGHTS.SUBJECT_ATTENTION = 1.0
    ours.LOSS_WEIGHTS.SEMANTIC_ROI = 0.04
    ours.LOSS_WEIGHTS.PANOPTIC = 0.1
    # Of each stage of the Hybrid Task Cascade.
    ours.LOSS_WEIGHTS.STAGES = (1.0, 0.5, 0.25)

    # The trained model that the mixture's features come from.
    ours.BASELINE = CfgNode()
    # When MODEL.WEIGHTS is not one, first train UPSNet for this many times SOLVER.MAX_ITER.
    ours.BASELINE.LENGTH = 0.0
    # The thesis keeps the baseline's backbone and RPN. True also keeps its semantic and mask heads.
    ours.BASELINE.KEEP_HEADS = False

    # Of the network in testing: "fp32", "bf16" or "fp16". "auto" is bf16 on CPUs that have it
    # natively, and otherwise fp32. The mixture and the merge are always in fp32.
    ours.TEST_PRECISION = "auto"

    # "SGD" or "AdamW".
    ours.OPTIMIZER = "SGD"


def categories_of(cfg: CfgNode) -> Categories:
    classes = cfg.PANOPTIC_COMP.CLASSES
    return Categories(
        names=tuple(classes.NAMES),
        ids=tuple(classes.IDS),
        colors=tuple((red, green, blue) for red, green, blue in classes.COLORS),
        num_things=classes.NUM_THINGS,
    )


def set_categories(cfg: CfgNode, categories: Categories) -> None:
    """Write the classes, and all that follows from them."""
    classes = cfg.PANOPTIC_COMP.CLASSES
    classes.NAMES, classes.IDS = list(categories.names), list(categories.ids)
    classes.COLORS = [list(color) for color in categories.colors]
    classes.NUM_THINGS = cfg.MODEL.ROI_HEADS.NUM_CLASSES = categories.num_things
    thing_channels = 1 if merges_things(cfg) else categories.num_things
    cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = thing_channels + categories.num_stuff
    cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE = -1  # the stock 255 can be a class


def merges_things(cfg: CfgNode) -> bool:
    """Whether the semantic head has PanopticFPN's layout: index 0 for all things, then stuff."""
    is_stock = cfg.MODEL.META_ARCHITECTURE not in ("UPSNet", ENSEMBLE)
    return is_stock or bool(cfg.PANOPTIC_COMP.SEMANTIC_HEAD.MERGED_THINGS)


def count_stuff(cfg: CfgNode) -> int:
    thing_channels = 1 if merges_things(cfg) else cfg.MODEL.ROI_HEADS.NUM_CLASSES
    return int(cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES - thing_channels)


def has_semantic_head(cfg: CfgNode) -> bool:
    """In one of our meta-architectures."""
    name = cfg.MODEL.META_ARCHITECTURE
    return name == "FusedPanopticFPN" or (name == "UPSNet" and count_stuff(cfg) > 0)


def resizes_by_itself(cfg: CfgNode) -> bool:
    """Whether the model wants its test images at their own size."""
    return bool(cfg.TEST.AUG.ENABLED or cfg.MODEL.META_ARCHITECTURE == ENSEMBLE)


def trains_on_uncut_masks(cfg: CfgNode) -> bool:
    data = cfg.PANOPTIC_COMP.DATA
    return bool(data.UNCUT_MASKS or data.TRAIN.INSTANCES)


def asks_for_greedy_merge(cfg: CfgNode) -> bool:
    fusion = cfg.PANOPTIC_COMP.FUSION
    return bool(fusion.CALIBRATION or fusion.ORDER or fusion.ERASE_BELOW)
