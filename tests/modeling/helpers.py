"""A tiny form of each of our models."""

from collections import Counter

import torch
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances

from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.modeling.targets import Targets
from panoptic_comp.ops.host_reads import HostReads
from panoptic_comp.runs.datasets import read_split
from panoptic_comp.training.mixture_fitting import mixture_of
from tests.helpers import RECOMMENDED, REFINED, calibrate_frozen_norms, tiny_config

_PLAIN_MASKS = ["MODEL.ROI_MASK_HEAD.NAME", "MaskRCNNConvUpsampleHead"]
PROBED = [
    *("PANOPTIC_COMP.TIMM.VIT", "test_vit", "PANOPTIC_COMP.TIMM.VIT_BLOCKS", (1, 2)),
    *("PANOPTIC_COMP.RESCORING.PROBE_WEIGHT", 0.5),
]
MODELS = {
    "upsnet": [
        *("MODEL.ROI_HEADS.NAME", "UPSNetROIHeads", *_PLAIN_MASKS),
        *("MODEL.BACKBONE.NAME", "build_upsnet_resnet_fpn_backbone"),
        *("PANOPTIC_COMP.GLOBAL_CONTEXT", True, "MODEL.RESNETS.WIDTH_PER_GROUP", 4),
        *("MODEL.RESNETS.RES2_OUT_CHANNELS", 16, "MODEL.RESNETS.STEM_OUT_CHANNELS", 8),
        *("MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False, False, False, True]),
    ],
    "thesis": [],
    "recommended": RECOMMENDED,
    "refined": [*REFINED, *PROBED],
    "htc": [
        *("MODEL.ROI_HEADS.NAME", "HybridTaskCascadeROIHeads", *_PLAIN_MASKS),
        *("MODEL.SEM_SEG_HEAD.NAME", "DeformableSemSegFPNHead", "MODEL.SEM_SEG_HEAD.CONVS_DIM", 32),
        *("PANOPTIC_COMP.LOSS_WEIGHTS.PANOPTIC", 0.0),
        *("PANOPTIC_COMP.OCCLUSION.HEADS", ["SRM", "OCFusion", "OCFusion+"]),
    ],
}


def batch_of(cfg):
    """All the training images, also those with nothing in them."""
    return list(map(PanopticMapper(cfg), read_split(cfg, cfg.DATASETS.TRAIN[0]).records))


def model_and_batch(labels, *overrides):
    """The model has random weights, which are the same at each call."""
    fixed = "INPUT.RANDOM_FLIP", "none", "PANOPTIC_COMP.TEST_PRECISION", "fp32"
    cfg = tiny_config(labels, *fixed, *overrides)
    batch = batch_of(cfg)
    torch.manual_seed(0)
    model = build_model(cfg)
    if mixture := mixture_of(model):
        mixture.fit(torch.randn(200, mixture.means.shape[1]))
    if "MODEL.RESNETS.WIDTH_PER_GROUP" in overrides:
        calibrate_frozen_norms(model.backbone, model.preprocess_image(batch).tensor)
    return model, batch


def targets_of(*images):
    """From each image's boxes on 64x64 pixels, or its boxes and (N, 64, 64) masks."""
    instances = []
    for image in images:
        boxes, masks = (
            image if isinstance(image, tuple) else (image, torch.ones(len(image), 64, 64))
        )
        fields = {"gt_classes": torch.zeros(len(boxes)).long(), "gt_masks": BitMasks(masks)}
        instances.append(Instances((64, 64), gt_boxes=Boxes(torch.tensor(boxes)), **fields))
    return Targets.from_instances(instances, torch.device("cpu"))


class OperatorCount(HostReads):
    """Also counts torch's operators."""

    def __init__(self):
        super().__init__()
        self.operators = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.operators[func.overloadpacket.__name__] += not func.is_view  # a view launches nothing
        return super().__torch_dispatch__(func, types, args, kwargs)
