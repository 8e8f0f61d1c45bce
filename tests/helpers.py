"""Small datasets and configs that tests share."""

import json
import re
from pathlib import Path

import numpy as np
import torch
from detectron2.layers import FrozenBatchNorm2d
from PIL import Image

from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.runs.configs import load_config
from panoptic_comp.structures import Panoptic, Segment

REPO = Path(__file__).parent.parent

# Stuff comes first and ids have gaps, so that model indices differ from both order and id.
CLASSES = [
    {"id": 7, "name": "sky", "isthing": 0},
    {"id": 9, "name": "road", "isthing": 0},
    {"id": 20, "name": "person", "isthing": 1},
    {"id": 30, "name": "car", "isthing": 1},
]
PERSON, CAR, SKY, ROAD = range(4)
PAINTS = {7: (0, 200, 0), 9: (90, 90, 0), 20: (0, 0, 200), 30: (200, 0, 0)}

# (segment id, category id, x0, y0, x1, y1[, "crowd"]), painted in order on 96x64 pixels.
BACKGROUND = [(1, 7, 0, 0, 96, 32), (2, 9, 0, 32, 96, 60)]
THINGS = [(300, 20, 8, 10, 40, 50), (70000, 30, 30, 24, 80, 56)]
STREET = BACKGROUND + THINGS

# Overrides that make cpu/demo.yaml take a moment.
TINY = [
    *("MODEL.DEVICE", "cpu", "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2),
    *("SOLVER.WARMUP_ITERS", 1, "INPUT.MIN_SIZE_TRAIN", (64,), "INPUT.MIN_SIZE_TEST", 64),
    *("PANOPTIC_COMP.MIXTURE.COMPONENTS", 16, "TEST.DETECTIONS_PER_IMAGE", 10),
    *("PANOPTIC_COMP.TIMM.CNN", "test_resnet", "MODEL.ROI_BOX_HEAD.FC_DIM", 128),
]
# Overrides that turn it into Detectron2's PanopticFPN.
STOCK = [
    *("MODEL.META_ARCHITECTURE", "PanopticFPN", "MODEL.ROI_HEADS.NAME", "StandardROIHeads"),
    *("MODEL.ROI_MASK_HEAD.NAME", "MaskRCNNConvUpsampleHead"),
    *("MODEL.SEM_SEG_HEAD.NAME", "SemSegFPNHead"),
]
# And into the recommended model.
RECOMMENDED = [
    *("MODEL.PROPOSAL_GENERATOR.NAME", "VisibleRPN", "MODEL.RPN.CONV_DIMS", [32]),
    *("MODEL.ANCHOR_GENERATOR.SIZES", [[32], [64]], "MODEL.ANCHOR_GENERATOR.OFFSET", 0.5),
    *("MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS", [[1.0]]),
    *("MODEL.ROI_HEADS.NAME", "SoftCompositionalROIHeads"),
    *("MODEL.ROI_MASK_HEAD.NAME", "ScoringMaskHead", "PANOPTIC_COMP.LOSS_WEIGHTS.PANOPTIC", 0.0),
    *("PANOPTIC_COMP.RESCORING.SEMANTIC_WEIGHT", 0.2, "PANOPTIC_COMP.RESCORING.MASK_NMS", True),
]
REFINED = [*RECOMMENDED, "PANOPTIC_COMP.REFINER", True, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.7]


def write_dataset(folder, scenes=(STREET, STREET), classes=CLASSES):
    """Write labels.json, labels/ and images/ without the package's own writer."""
    images, annotations = [], []
    for name in ("labels", "images"):
        (folder / name).mkdir(parents=True)
    for number, rectangles in enumerate(scenes, 1):
        ids = np.zeros((64, 96), dtype="<u4")
        photo = np.random.default_rng(number).integers(0, 40, (64, 96, 3), dtype=np.uint8)
        paint = np.zeros_like(photo)
        for id_, category, x0, y0, x1, y1, *_ in rectangles:
            ids[y0:y1, x0:x1] = id_
            paint[y0:y1, x0:x1] = PAINTS.get(category, (100, 100, 100))
        photo += paint
        Image.fromarray(ids.view(np.uint8).reshape(64, 96, 4)[..., :3]).save(
            folder / "labels" / f"{number}.png"
        )
        Image.fromarray(photo).save(folder / "images" / f"{number}.jpg", quality=95)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 96, "height": 64})
        segments = [
            {"id": r[0], "category_id": r[1], "iscrowd": int("crowd" in r), "area": int(area)}
            for r in rectangles
            if (area := (ids == r[0]).sum())
        ]
        annotations.append(
            {"image_id": number, "file_name": f"{number}.png", "segments_info": segments}
        )
    labels = folder / "labels.json"
    labels.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": classes})
    )
    return labels


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def segments_of(content):
    return [segment for image in content["annotations"] for segment in image["segments_info"]]


def data_overrides(labels, splits=("TRAIN", "TEST")):
    return [
        item
        for split in splits
        for key, path in (("LABELS", labels), ("IMAGES", labels.parent / "images"))
        for item in (f"PANOPTIC_COMP.DATA.{split}.{key}", str(path))
    ]


def tiny_overrides(labels, out, *more):
    return [*TINY, *data_overrides(labels), "OUTPUT_DIR", str(out), *more]


def tiny_config(labels, *more):
    return load_config("cpu/demo.yaml", tiny_overrides(labels, labels.parent / "run", *more))


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPO / "docs" / page).read_text(), re.DOTALL)


def as_arguments(overrides):
    return [str(item) for item in overrides]


def evaluate_files(truth, predictions):
    return score_file(truth, predictions).results


def flattened(value, key=""):
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(part, f"{key}/{name}")
    else:
        yield key, value


def panoptic(rows, *segments):
    """From rows of digits, and (id, class index[, is crowd[, score]]) for each segment."""
    ids = np.array([[int(digit) for digit in row] for row in rows.split()], dtype=np.int32)
    return Panoptic(ids, tuple(Segment(*segment) for segment in segments))


@torch.no_grad()
def calibrate_frozen_norms(backbone, images):
    """Give a random ResNet the statistics of `images`, in place of weights from a download."""

    def measure(conv, inputs):
        groups = inputs[0].shape[1] // conv.weight.shape[1]
        x = torch.conv2d(inputs[0], conv.weight, padding="same", groups=groups)
        conv.norm.running_mean.copy_(x.mean((0, 2, 3)))
        conv.norm.running_var.copy_(x.var((0, 2, 3)))

    for name, module in backbone.named_modules():
        if name.endswith("conv3.norm"):
            module.weight.fill_(0.1)
    hooks = [
        module.register_forward_pre_hook(measure)
        for module in backbone.modules()
        if isinstance(getattr(module, "norm", None), FrozenBatchNorm2d)
    ]
    backbone(images)
    for hook in hooks:
        hook.remove()
