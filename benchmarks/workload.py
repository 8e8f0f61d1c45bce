"""The COCO R50 models with random weights, made to do the same work as trained ones.

Every layer runs. Afterwards, the RPN's proposals and the class scores are replaced by fixed ones,
and a disc is added to the masks, so that all the models pool, paste and merge the same things.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.layers import FrozenBatchNorm2d, nms
from detectron2.modeling import PanopticFPN, build_model
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

from panoptic_comp import load_config
from panoptic_comp.data.generated import generate_scene
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.modeling.meta_arch.merger_config import set_score_threshold
from panoptic_comp.runs.datasets import training_records
from panoptic_comp.structures import Categories, Panoptic, Size
from panoptic_comp.training.mixture_fitting import mixture_of

CONFIGS = {
    "stock": "coco/panoptic_fpn_R50.yaml",
    "UPSNet": "coco/upsnet_R50.yaml",
    "thesis": "coco/thesis_R50.yaml",
    "recommended": "coco/recommended_R50.yaml",
}
SIZE, PROPOSALS, THINGS = (800, 1216), 1000, 80
# Random semantic logits lower the rescored things' scores, and every thing must be merged.
_SCORE_THRESHOLD = 0.1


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
    """Call `test_inputs` or `training_batch` before the model."""

    def __init__(self, name: str, device: str, precision: str = "auto", side: int = 800) -> None:
        """`side` is the shorter one of the training images, which are 4:3."""
        overrides: list[Any] = ["MODEL.DEVICE", device, "INPUT.MIN_SIZE_TRAIN", (side,)]
        overrides += ["PANOPTIC_COMP.TEST_PRECISION", precision, "INPUT.RANDOM_FLIP", "none"]
        overrides += ["SOLVER.BASE_LR", 1e-6, "SOLVER.AMP.ENABLED", device == "cuda"]
        with tempfile.TemporaryDirectory() as folder:
            self.cfg = load_config(CONFIGS[name], [*overrides, *_write_scenes(Path(folder))])
            self.scenes = list(map(PanopticMapper(self.cfg), training_records(self.cfg)))
        set_score_threshold(self.cfg, _SCORE_THRESHOLD)
        torch.manual_seed(0)
        self.model: Any = build_model(self.cfg).eval()
        self.proposals = self.class_logits = torch.empty(0)
        _imitate_trained_weights(self.model)
        rpn, heads, disc = self.model.proposal_generator, self.model.roi_heads, disc_logits()
        disc = disc.to(device)
        after(heads.mask_head.predictor, "forward", lambda logits: logits.add_(disc))
        if isinstance(self.model, PanopticFPN):
            after(rpn, "forward", self._stock_proposals)
            after(heads.box_predictor.cls_score, "forward", self._stock_logits)
        else:
            after(rpn, "propose", self._our_proposals)
            after(heads, "predict_boxes", self._our_scores)

    def test_inputs(self, detections: int) -> list[dict[str, Any]]:
        self.model.eval()  # It drops the CUDA graphs, which hold the last inputs' proposals.
        boxes, classes = random_boxes(PROPOSALS, SIZE), torch.full((PROPOSALS,), THINGS)
        apart = nms(boxes, torch.linspace(1, 0, PROPOSALS), 0.3)[:detections]
        classes[apart] = torch.arange(detections) % 10
        confidence = torch.linspace(9, 7, PROPOSALS)[:, None]
        self.proposals = boxes[None].to(self.model.device)
        self.class_logits = (confidence * torch.eye(THINGS + 1)[classes]).to(self.model.device)
        image = F.interpolate(self.scenes[0]["image"][None], SIZE)[0]
        return [{"image": image, "height": SIZE[0], "width": SIZE[1]}]

    def training_batch(self, images: int) -> list[dict[str, Any]]:
        """Eight proposals lie on each true thing. A refiner gets all the detections it takes."""
        self.test_inputs(100)
        self.model.train()
        batch, proposals = [self.scenes[n % len(self.scenes)] for n in range(images)], []
        for inputs in batch:
            hits = inputs["instances"].gt_boxes.tensor.repeat(8, 1)
            others = random_boxes(PROPOSALS - len(hits), inputs["image"].shape[1:])
            proposals.append(torch.cat([hits + 5 * hits.cumsum(0).sin(), others]))
        self.proposals = torch.stack(proposals).to(self.model.device)
        return batch

    def _objectness(self, count: int) -> Tensor:
        return torch.linspace(5, -5, count, device=self.proposals.device)

    def _stock_proposals(self, outputs: Any) -> Any:
        logits = self._objectness(PROPOSALS)
        return [
            Instances(own.image_size, proposal_boxes=Boxes(boxes), objectness_logits=logits)
            for own, boxes in zip(outputs[0], self.proposals, strict=True)
        ], outputs[1]

    def _stock_logits(self, logits: Tensor) -> Tensor:
        return logits if self.model.training else self.class_logits

    def _our_proposals(self, outputs: Any) -> Any:
        own, losses = outputs
        count = own.logits.shape[1]
        logits = self._objectness(count).expand_as(own.logits)
        return own._replace(boxes=self.proposals[:, :count], logits=logits), losses

    def _our_scores(self, outputs: Any) -> Any:
        boxes, scores = outputs
        images = len(self.proposals)
        return boxes, self.class_logits[: len(scores) // images].softmax(1).repeat(images, 1)


def after(owner: object, method: str, change: Callable[[Any], Any]) -> None:
    """Pass the method's results through `change`. A forward hook would turn CUDA graphs off."""
    plain = getattr(owner, method)
    setattr(owner, method, lambda *args: change(plain(*args)))


@torch.no_grad()
def _imitate_trained_weights(model: Any) -> None:
    """Activations stay small, boxes barely move, and the mask head trusts its masks."""
    for name, module in model.named_modules():
        is_last = name.endswith(("conv3.norm", "stem.conv1.norm"))
        if isinstance(module, FrozenBatchNorm2d) and is_last:
            module.weight.fill_(0.1)
        elif name.endswith(("mask_head.attention.dense", "mask_head.quality")):
            module[-1].bias.fill_(5)
    if mixture := mixture_of(model):
        mixture.weights.fill_(1 / len(mixture.weights))
        mixture.means.normal_()
        mixture.variances.fill_(1)
        mixture.is_fitted = True


def _write_scenes(folder: Path) -> list[Any]:
    """Two generated scenes in COCO's classes and size. Returns the overrides that name them."""
    writer = PanopticWriter(folder / "labels.json", Categories.from_coco(COCO_CATEGORIES))
    for seed in range(2):
        picture, truth = generate_scene(np.random.default_rng(seed))
        Image.fromarray(picture).resize((640, 480)).save(folder / f"{seed}.png")
        ids = Image.fromarray(truth.ids).resize((640, 480), Image.Resampling.NEAREST)
        truth = Panoptic(np.array(ids), truth.segments).relabelled(range(THINGS - 4, THINGS + 4))
        writer.add(f"{seed}.png", f"{seed}.png", truth)
    writer.finish()
    labels = "PANOPTIC_COMP.DATA.TRAIN.LABELS", writer.labels
    return [*labels, "PANOPTIC_COMP.DATA.TRAIN.IMAGES", folder]
