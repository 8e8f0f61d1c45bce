"""The keys that shape the network. "The thesis" is Sarkaar 2020: see docs/methods.md."""

from importlib import import_module
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY

from panoptic_comp.errors import UserError
from panoptic_comp.structures import Categories

ENSEMBLE = "PanopticEnsemble"


def add_model_keys(ours: CfgNode) -> None:
    # `configure_datasets` fills these from the dataset. Things come first.
    ours.CLASSES = CfgNode()
    ours.CLASSES.NAMES = []
    ours.CLASSES.IDS = []
    ours.CLASSES.COLORS = []
    ours.CLASSES.NUM_THINGS = 0
    # True takes COCO's 133 classes, for the model zoo's weights. Predicting then needs no dataset.
    ours.CLASSES.COCO = False

    # UPSNet adds res5's global average, through a linear layer, to the P5 lateral.
    ours.GLOBAL_CONTEXT = False

    # The settings of `build_timm_fpn_backbone`.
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

    # Further runs with the same classes, which join a run folder in predicting and evaluating.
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
    # How often SoftCompositionalROIHeads corrects a box in testing. It reads no other key here.
    ours.CLASSIFIER.PASSES = 2

    # A second pass that redraws each mask among its neighbours, and scores it anew. It gains from
    # overlapping candidates, so give it MODEL.ROI_HEADS.NMS_THRESH_TEST 0.7 and RESCORING.MASK_NMS.
    ours.REFINER = False

    # A second look at the detections in testing, once they have masks.
    ours.RESCORING = CfgNode()
    # The power in a score of the semantic head's belief in that class, inside the mask. It needs
    # a semantic channel for each thing class.
    ours.RESCORING.SEMANTIC_WEIGHT = 0.0
    # A score is multiplied by a linear probe's belief in that class, to this power. The probe is
    # trained with the model, on the tokens of TIMM.VIT. With 0, or without a ViT, there is none.
    ours.RESCORING.PROBE_WEIGHT = 0.0
    # Drop the detections whose masks repeat better ones.
    ours.RESCORING.MASK_NMS = False

    # Widths of the convs before the dense layers of the box-regression branch.
    ours.BOX_BRANCH = CfgNode()
    ours.BOX_BRANCH.CONV_DIMS = (128, 64)

    # Widths of the convs before the dense layer of the Subject Attention Module.
    ours.SUBJECT_ATTENTION = CfgNode()
    ours.SUBJECT_ATTENTION.CONV_DIMS = (128, 32)

    # Weights of six of the thesis's eight losses. The others are MODEL.SEM_SEG_HEAD.LOSS_WEIGHT
    # and MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT.
    ours.LOSS_WEIGHTS = CfgNode()
    ours.LOSS_WEIGHTS.CLASS = 1.0
    ours.LOSS_WEIGHTS.FOREGROUND_ATTENTION = 1.0
    ours.LOSS_WEIGHTS.MASK = 1.0
    ours.LOSS_WEIGHTS.SUBJECT_ATTENTION = 1.0
    ours.LOSS_WEIGHTS.SEMANTIC_ROI = 0.04
    ours.LOSS_WEIGHTS.PANOPTIC = 0.1
    # The weight of each stage of the Hybrid Task Cascade.
    ours.LOSS_WEIGHTS.STAGES = (1.0, 0.5, 0.25)

    # The network's precision in testing: "fp32", "bf16" or "fp16". "auto" is bf16 on devices that
    # have it natively, and otherwise fp32. The mixture and the merge are always in fp32.
    ours.TEST_PRECISION = "auto"
    # On a GPU, testing replays the network as CUDA graphs.
    ours.CUDA_GRAPHS = True
    # On a GPU, "auto" is our Triton kernel where Triton is installed. "detectron2" is its own op.
    ours.DEFORM_CONV = "auto"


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
    cfg.MODEL.SEM_SEG_HEAD.IGNORE_VALUE = -1  # The stock value, 255, can be a class.


def merges_things(cfg: CfgNode) -> bool:
    """Whether the semantic head has PanopticFPN's layout: index 0 for all things, then stuff."""
    has_choice = getattr(meta_architecture(cfg), "has_class_channels", False)
    return not has_choice or bool(cfg.PANOPTIC_COMP.SEMANTIC_HEAD.MERGED_THINGS)


def count_stuff(cfg: CfgNode) -> int:
    thing_channels = 1 if merges_things(cfg) else cfg.MODEL.ROI_HEADS.NUM_CLASSES
    return int(cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES - thing_channels)


def has_semantic_head(cfg: CfgNode) -> bool:
    """Whether the model is one of ours, and builds a semantic head."""
    has_choice = getattr(meta_architecture(cfg), "has_class_channels", None)
    return has_choice is not None and (not has_choice or count_stuff(cfg) > 0)


def pooling_iou(cfg: CfgNode) -> float:
    """The box IoU above which two views or two models have found the same object.

    A refiner's looser NMS is for its candidates. It would split a small object's votes.
    """
    threshold: float = cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST
    return min(threshold, 0.5) if cfg.PANOPTIC_COMP.REFINER else threshold


def resizes_by_itself(cfg: CfgNode) -> bool:
    """Whether the model wants its test images at their own size."""
    return cfg.TEST.AUG.ENABLED or getattr(meta_architecture(cfg), "resizes_by_itself", False)


def meta_architecture(cfg: CfgNode) -> Any:
    """The class that MODEL.META_ARCHITECTURE names."""
    name = cfg.MODEL.META_ARCHITECTURE
    if name not in META_ARCH_REGISTRY:
        import_module("panoptic_comp.plugin")  # The command line registers models on demand.
    if name not in META_ARCH_REGISTRY:
        raise UserError(f'MODEL.META_ARCHITECTURE is "{name}", which nothing has registered.')
    return META_ARCH_REGISTRY.get(name)
