"""At which stage the starter loses true things, and what each part of its second pass wins back.

python benchmarks/lost_things.py LABELS IMAGES

A stage's figure is the share of true things that something still fits above IoU 0.5: first a box,
then a box of the right class, and from the masks on a mask of the right class.
"""

import argparse
import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tables import occlusion_gains
from torch import Tensor
from tqdm import tqdm

from panoptic_comp import Calibration, load_config
from panoptic_comp.config.model import categories_of
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.evaluation.image_scores import DatasetScores, ImageScore, score_image
from panoptic_comp.evaluation.occlusion import FOUND
from panoptic_comp.inference.models import load_model
from panoptic_comp.modeling.backbone.timm import TOKENS
from panoptic_comp.modeling.meta_arch.outputs import pasted_instances
from panoptic_comp.modeling.meta_arch.rescoring import Rescoring
from panoptic_comp.modeling.roi_heads.box_outputs import select_detections
from panoptic_comp.modeling.rois import Detections
from panoptic_comp.ops.boxes import box_iou
from panoptic_comp.ops.cpu_products import fast_cpu_products
from panoptic_comp.structures import Evidence, Panoptic

STAGES = "Proposals", "Class", "Box NMS", "Masks", "Mask NMS", "Threshold", "Merge"
FIRST, REFINED, PROBED = "The first pass alone", "With the refiner", "And the probe"
_GROUPS = {"all": "All", "covered_40_100": "Over 40% covered", "split": "Split"}
# The settings that suit a model without a refiner.
_PLAIN_NMS, _PLAIN_RESCORING = 0.5, Rescoring(semantic_weight=0.2, mask_nms=True)


class Judge:
    """Which of an image's true things some detection fits."""

    def __init__(self, truth: Panoptic, size: tuple[int, int]) -> None:
        self.truth, self.size = truth, size
        self.positions = truth.positions(truth.ids)
        self.classes = torch.from_numpy(truth.classes())
        scale = torch.tensor([*size[::-1]] * 2) / torch.tensor([*truth.ids.shape[::-1]] * 2)
        self.boxes = torch.from_numpy(truth.boxes()) * scale

    def evidence(self, found: Detections, masks: Tensor) -> Evidence:
        rows = found.scores[0] > 0
        boxes, classes, scores, logits = (part[0, rows] for part in (*found, masks))
        height, width = self.truth.ids.shape
        return Evidence(boxes, classes, scores, logits, self.size, (height, width))

    def by_box(self, boxes: Tensor, may_match: Tensor | bool = True) -> Tensor:
        return ((box_iou(self.boxes, boxes) > 0.5) & may_match).any(1)

    def by_mask(self, evidence: Evidence) -> Tensor:
        """The best score of a fitting mask, or 0."""
        found, areas = pasted_instances(evidence), self.truth.areas()
        best = torch.zeros(len(areas))
        for mask, own, score in zip(
            found.pred_masks, found.pred_classes, found.scores, strict=True
        ):
            shared = np.bincount(self.positions[mask.numpy()], minlength=len(areas) + 1)[1:]
            fits = torch.from_numpy(2 * shared > areas + shared.sum() - shared)
            best = best.maximum(score * (fits & (self.classes == own)))
        return best


@torch.no_grad()
def look(model: Any, inputs: dict[str, Any], judge: Judge) -> Iterator[tuple[str, Any, Evidence]]:
    """For each variant: what the stages up to the masks have kept, and its evidence."""
    network, heads, (images, sizes) = model.network(), model.roi_heads, model.to_batch([inputs])
    plain = copy.copy(heads.last_predictor)
    plain.test_nms_thresh = _PLAIN_NMS
    with torch.autocast("cpu", torch.bfloat16), fast_cpu_products(images):
        features, semantic = network.features(images, sizes)
        proposals, _ = model.proposal_generator.propose(features, sizes)
        boxes, scores = heads.predict_boxes(features, proposals)
        strict = select_detections(plain, boxes, scores, proposals)
        loose = select_detections(heads.last_predictor, boxes, scores, proposals)
        view = model.refiner.view(images, features, semantic)
        candidates = network.candidates(view, features, loose)
        refined, masks = model.refiner(view, candidates, sizes)
        variants = {
            FIRST: (strict, heads.segment(features, strict), _PLAIN_RESCORING),
            REFINED: (loose, (refined, masks), model.rescoring),
            PROBED: (
                loose,
                (model.probe(features[TOKENS], refined, masks), masks),
                model.rescoring,
            ),
        }
    is_likely = plain.test_score_thresh < scores[:, judge.classes.clamp(max=model.num_things)].T
    early = [judge.by_box(proposals.boxes[0]), judge.by_box(boxes[:, 0], is_likely)]
    for name, (found, segmented, rescoring) in variants.items():
        is_namesake = (judge.classes[:, None] == found.classes) & (found.scores > 0)
        later = [
            judge.by_box(found.boxes[0], is_namesake),
            judge.by_mask(judge.evidence(*segmented)),
        ]
        final = rescoring(*segmented, semantic, images.shape[2:])
        yield name, [*early, later[0], later[1] > 0], judge.evidence(*final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("images", type=Path)
    args = parser.parse_args()
    cfg = load_config("starter", ["MODEL.DEVICE", "cpu"])
    model, mapper, categories = load_model(cfg), PanopticMapper(cfg, False), categories_of(cfg)
    # The first pass has the default threshold, which its own calibration kept.
    default = [Calibration.score_threshold] * categories.num_things
    mergers = {FIRST: replace(model.merger, thresholds=default)}
    images: dict[str, list[ImageScore]] = {name: [] for name in (FIRST, REFINED, PROBED)}
    kept: dict[str, list[np.ndarray]] = {name: [] for name in images}
    for record in tqdm(Source(args.labels, args.images).read().records, unit="image"):
        inputs = mapper(record)
        judge = Judge(read_panoptic(record), tuple(inputs["image"].shape[1:]))
        for name, stages, evidence in look(model, inputs, judge):
            merger, best = mergers.get(name, model.merger), judge.by_mask(evidence).numpy()
            score = score_image(judge.truth, merger(evidence), categories)
            rows = score.things["segment"]
            least = np.asarray(merger.thresholds)[judge.truth.classes()[rows]]
            late = best[rows] > 0, best[rows] >= least, score.things["miss"] == FOUND
            kept[name].append(np.stack([*(stage.numpy()[rows] for stage in stages), *late], 1))
            images[name].append(score)

    scores = {name: DatasetScores(own, categories) for name, own in images.items()}
    print(f"| Things | Model | {' | '.join(STAGES)} |\n" + "|---" * (len(STAGES) + 2) + "|")
    for group, title in _GROUPS.items():
        for name, model_title in ((FIRST, FIRST), (PROBED, "With the second pass")):
            shares = 100 * np.concatenate(kept[name])[scores[name].groups[group]].mean(0)
            print(f"| {title} | {model_title} | {' | '.join(f'{share:.0f}' for share in shares)} |")
    pairs = {REFINED: (scores[FIRST], scores[REFINED]), PROBED: (scores[REFINED], scores[PROBED])}
    print("\n" + occlusion_gains({**pairs, "Both": (scores[FIRST], scores[PROBED])}))


if __name__ == "__main__":
    main()
