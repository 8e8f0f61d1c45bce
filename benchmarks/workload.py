"""The two COCO R50 models with random weights, made to do the same work as trained ones.

Every layer runs. Afterwards, the RPN's proposals and the classifier's logits are replaced by fixed
ones, and a disc is added to the masks, so that both models pool, paste and merge the same things.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.layers import FrozenBatchNorm2d, nms
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

from panoptic_comp import load_config
from panoptic_comp.data.generated import generate_scene
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.runs.datasets import training_records
from panoptic_comp.structures import Categories, Size
from panoptic_comp.training.mixture_fitting import mixture_of

STOCK, THESIS = "coco/panoptic_fpn_R50.yaml", "coco/thesis_R50.yaml"
SIZE, TRAINING_SIDE, PROPOSALS, THINGS = (800, 1216), 512, 1000, 80


def random_boxes(count: int, size: Size) -> Tensor:
    """With sides from a 25th of the image's to a half, as many small as large."""
    generator, sides = torch.Generator().manual_seed(0), torch.tensor(size[::-1])
    scale, stretch, place = (torch.rand(count, n, generator=generator) for n in (1, 2, 2))
    extent = sides / 25 * 10**scale * (0.8 + 0.45 * stretch)
    corner = place * (sides - extent)
    return torch.cat([corner, corner + extent], 1)


def disc_logits() -> Tensor:
    steps = torch.linspace(-1, 1, 28)
    return 12 * (1 - torch.hypot(steps[:, None], steps))


class Workload:
    """Set `proposals` for each image and, for inference, `class_logits`."""

    def __init__(self, config: str, device: str, precision: str = "fp32") -> None:
        overrides = ["MODEL.DEVICE", device, "INPUT.MIN_SIZE_TRAIN", (TRAINING_SIDE,)]
        overrides += ["PANOPTIC_COMP.TEST_PRECISION", precision, "INPUT.RANDOM_FLIP", "none"]
        with tempfile.TemporaryDirectory() as folder:
            self.cfg = load_config(config, [*overrides, *_write_scenes(Path(folder))])
            self.batch = list(map(PanopticMapper(self.cfg), training_records(self.cfg)))
        torch.manual_seed(0)
        self.model: Any = build_model(self.cfg).eval()
        self.proposals: list[Tensor] = []
        self.class_logits = torch.empty(0)
        _keep_activations_small(self.model)
        heads, disc = self.model.roi_heads, disc_logits().to(device)
        self.model.proposal_generator.register_forward_hook(self._fixed_proposals)
        heads.mask_head.predictor.register_forward_hook(lambda _, x, logits: logits.add_(disc))
        if mixture := mixture_of(self.model):
            mixture.weights.fill_(1 / len(mixture.weights))
            mixture.means.normal_()
            mixture.variances.fill_(1)
            heads.mask_head.attention.dense[-1].bias.data.fill_(5)
        classifier = heads.classifier.dense if mixture else heads.box_predictor.cls_score
        classifier.register_forward_hook(
            lambda _, x, logits: logits if self.model.training else self.class_logits
        )

    def test_inputs(self, detections: int) -> list[dict[str, Any]]:
        boxes, classes = random_boxes(PROPOSALS, SIZE), torch.full((PROPOSALS,), THINGS)
        apart = nms(boxes, torch.linspace(1, 0, PROPOSALS), 0.3)[:detections]
        classes[apart] = torch.arange(detections) % 10
        confidence = torch.linspace(9, 7, PROPOSALS)[:, None]
        self.proposals = [boxes]
        self.class_logits = (confidence * torch.eye(THINGS + 1)[classes]).to(self.model.device)
        image = torch.nn.functional.interpolate(self.batch[0]["image"][None], SIZE)[0]
        return [{"image": image, "height": SIZE[0], "width": SIZE[1]}]

    def training_batch(self) -> list[dict[str, Any]]:
        """Eight proposals lie on each true thing."""
        self.proposals = []
        for inputs in self.batch:
            hits = inputs["instances"].gt_boxes.tensor.repeat(8, 1)
            others = random_boxes(PROPOSALS - len(hits), (TRAINING_SIDE, TRAINING_SIDE))
            self.proposals.append(torch.cat([hits + 5 * hits.cumsum(0).sin(), others]))
        return self.batch

    def _fixed_proposals(self, _: Any, inputs: Any, outputs: Any) -> tuple[list[Instances], Any]:
        fixed = [
            Instances(
                own.image_size,
                proposal_boxes=Boxes(boxes),
                objectness_logits=torch.linspace(5, -5, len(boxes)),
            ).to(self.model.device)
            for own, boxes in zip(outputs[0], self.proposals, strict=True)
        ]
        return fixed, outputs[1]


def _keep_activations_small(model: Any) -> None:
    for name, module in model.named_modules():
        if isinstance(module, FrozenBatchNorm2d) and name.endswith(
            ("conv3.norm", "stem.conv1.norm")
        ):
            module.weight.fill_(0.1)


def _write_scenes(folder: Path) -> list[Any]:
    """Two generated scenes in COCO's classes. Returns the overrides that name them."""
    writer = PanopticWriter(folder / "labels.json", Categories.from_coco(COCO_CATEGORIES))
    for seed in range(2):
        picture, truth = generate_scene(np.random.default_rng(seed))
        Image.fromarray(picture).save(folder / f"{seed}.png")
        writer.add(f"{seed}.png", f"{seed}.png", truth.relabelled(range(THINGS - 4, THINGS + 4)))
    writer.finish()
    return [
        "PANOPTIC_COMP.DATA.TRAIN.LABELS",
        writer.labels,
        "PANOPTIC_COMP.DATA.TRAIN.IMAGES",
        folder,
    ]
