"""The thesis's ablations, and ours, as heads on one frozen trunk.

python benchmarks/comparison.py scenes --only upsnet
python benchmarks/ablations.py

The trunk is that UPSNet's backbone, FPN, RPN and semantic head. All the variants see the same
batches. Each trains only the parts that it changes, and takes the others from its reference.
"""

import argparse
import pickle
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage
from feature_cache import cache_features, fixed_views_loader
from runs import RECOMMENDED, same_terms
from splits import Split, scenes_split
from tables import gains, levels
from tqdm import tqdm
from tuned_scores import look_at, score

from panoptic_comp.config.model import categories_of
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.inference.models import load_model
from panoptic_comp.runs.checkpoints import Checkpoint
from panoptic_comp.runs.configs import read_config
from panoptic_comp.training.mixture_fitting import image_features, mixture_of, uniform_sample
from panoptic_comp.training.trainer import Trainer

RPN, BOXES, MASKS = "proposal_generator.", "roi_heads.", "roi_heads.mask_head."
THESIS, OURS, PLAIN_MASKS = "Thesis", "Recommended", "No Subject Attention Module"
# The variants' scores have different scales, so each keeps this many detections an image, on
# average. That needs no labels.
_DETECTIONS = 4
_MIXTURE_BATCHES, _MIXTURE_FEATURES = 60, 30_000


class Variant(NamedTuple):
    reference: str
    parts: tuple[str, ...]
    overrides: Sequence[Any] = ()


_KEY = "PANOPTIC_COMP."
# Only the first pass's heads are varied here. benchmarks/lost_things.py measures the second pass.
_FIRST_PASS = [
    *(_KEY + "REFINER", False, _KEY + "RESCORING.PROBE_WEIGHT", 0.0),
    *("MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.5),
]
_PLAIN_BOXES = "MODEL.ROI_HEADS.NAME", "UPSNetROIHeads"
_PLAIN_MASKS = "MODEL.ROI_MASK_HEAD.NAME", "MaskRCNNConvUpsampleHead"
VARIANTS = {
    THESIS: Variant("", (BOXES, MASKS)),
    "24 components": Variant(THESIS, (BOXES,), [_KEY + "MIXTURE.COMPONENTS", 24]),
    "96 components": Variant(THESIS, (BOXES,), [_KEY + "MIXTURE.COMPONENTS", 96]),
    "No foreground attention": Variant(THESIS, (BOXES,), [_KEY + "CLASSIFIER.ATTENTION", False]),
    "No repetition": Variant(THESIS, (BOXES,), [_KEY + "CLASSIFIER.REPEATS", 1]),
    "No background features": Variant(THESIS, (BOXES,), [_KEY + "MIXTURE.BACKGROUND", False]),
    PLAIN_MASKS: Variant(THESIS, (MASKS,), _PLAIN_MASKS),
    "Plain classifier": Variant(THESIS, (BOXES,), _PLAIN_BOXES),
    OURS: Variant("", (RPN, BOXES, MASKS)),
    "The trunk's stock RPN": Variant(OURS, (BOXES,)),
    "One pass": Variant(OURS, (), [_KEY + "CLASSIFIER.PASSES", 1]),
    "One pass, plain classifier": Variant(OURS, (BOXES,), _PLAIN_BOXES),
    "No mask scores": Variant(OURS, (), ["MODEL.ROI_MASK_HEAD.NAME", "SubjectAttentionMaskHead"]),
}


def part_of(key: str) -> str:
    return next((part for part in (MASKS, BOXES, RPN) if key.startswith(part)), "")


class Trial:
    def __init__(self, name: str, trunk: Any, split: Split, out: Path, steps: int) -> None:
        self.variant = variant = VARIANTS[name]
        config = RECOMMENDED if OURS in (name, variant.reference) else "cpu/scenes_thesis.yaml"
        schedule = ["SOLVER.MAX_ITER", steps, "SOLVER.WARMUP_ITERS", 50]
        self.cfg = same_terms(config, split, out, [*schedule, *_FIRST_PASS, *variant.overrides])
        seed_all_rng(0)
        self.model = model = build_model(self.cfg)
        model.backbone, model.sem_seg_head = trunk.backbone, trunk.sem_seg_head
        if config != RECOMMENDED or "stock RPN" in name:
            model.proposal_generator = trunk.proposal_generator
        for key, parameter in model.named_parameters():
            parameter.requires_grad_(part_of(key) in variant.parts)
        if variant.parts:
            self.optimizer = Trainer.build_optimizer(self.cfg, model)
            self.scheduler = Trainer.build_lr_scheduler(self.cfg, self.optimizer)

    def step(self, images: Any, features: Any, proposals: Any, truth: Any) -> Any:
        """Returns the proposals that it used."""
        heads, parts, losses = self.model.roi_heads, self.variant.parts, {}
        if RPN in parts:
            proposals, losses = self.model.proposal_generator(images, features, truth)
        if BOXES in parts:
            heads.mask_on = MASKS in parts
            losses |= heads(images, features, proposals, truth)[1]
            heads.mask_on = True
        elif MASKS in parts:
            losses = heads._forward_mask(
                features, heads.label_and_sample_proposals(proposals, truth)
            )
        if losses:
            self.optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            self.optimizer.step()
            self.scheduler.step()
        return proposals

    def complete(self, reference: "Trial", trunk: Any) -> None:
        """Take the parts that were not trained."""
        parts = {RPN, BOXES, MASKS} - set(self.variant.parts)
        if self.model.proposal_generator is trunk.proposal_generator:
            parts.discard(RPN)
        own, theirs = self.model.state_dict(), reference.model.state_dict()
        self.model.load_state_dict({k: theirs[k] if part_of(k) in parts else own[k] for k in own})


def fit_mixtures(trials: Sequence[Trial], batches: Iterator[Any]) -> None:
    images = [inputs for batch in islice(batches, _MIXTURE_BATCHES) for inputs in batch]
    samples = {}
    for trial in tqdm(trials, "Fitting mixtures"):
        if mixture := mixture_of(trial.model):
            background = trial.cfg.PANOPTIC_COMP.MIXTURE.BACKGROUND
            if background not in samples:
                chunks = (image_features(trial.model, inputs, background) for inputs in images)
                samples[background] = uniform_sample(chunks, _MIXTURE_FEATURES)
            mixture.fit(samples[background])


def train_all(trials: dict[str, Trial], trunk: Any, batches: Iterator[Any], steps: int) -> None:
    with EventStorage():
        for batch in tqdm(islice(batches, steps), "Training", total=steps, unit="step"):
            images, truth = trunk.preprocess_image(batch), [x["instances"] for x in batch]
            features = trunk.backbone(images.tensor)
            stock, ours = trunk.proposal_generator(images, features)[0], None
            for name, trial in trials.items():
                is_stock = trial.model.proposal_generator is trunk.proposal_generator
                used = trial.step(images, features, stock if is_stock else ours, truth)
                ours = used if name == OURS else ours
    for trial in trials.values():
        if trial.variant.reference:
            trial.complete(trials[trial.variant.reference], trunk)


def test(cfg: CfgNode, model: Any, split: Split) -> DatasetScores:
    categories, seen = categories_of(cfg), list(look_at(cfg, model.eval(), split.test))
    scores = torch.cat([one.evidence.scores for one in seen]).sort(descending=True).values
    threshold = float(scores[: _DETECTIONS * len(seen)][-1])
    settings = Calibration([""] * categories.num_things, score_threshold=threshold)
    merger = settings.merger()
    return DatasetScores([score(one, merger, categories) for one in seen], categories)


def run_all(out: Path, steps: int) -> dict[str, DatasetScores]:
    split, run = scenes_split(out / "splits"), out / "scenes/upsnet"
    trunk = load_model(read_config(run), Checkpoint(str(run / "model_final.pth")))
    trunk.requires_grad_(False)
    cache_features(trunk.backbone.bottom_up, out / "features")
    trials = {name: Trial(name, trunk, split, out, steps) for name in tqdm(VARIANTS, "Building")}
    batches = iter(fixed_views_loader(trials[OURS].cfg, views=4))
    fit_mixtures(list(trials.values()), batches)
    train_all(trials, trunk, batches, steps)
    return {name: test(trial.cfg, trial.model, split) for name, trial in trials.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("output/comparison"))
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()
    kept = args.out / f"ablations_{args.steps}.pickle"
    if not kept.exists():
        kept.write_bytes(pickle.dumps(run_all(args.out.absolute(), args.steps)))
    scores = pickle.loads(kept.read_bytes())
    pairs = {n: (scores[v.reference], scores[n]) for n, v in VARIANTS.items() if v.reference}
    pairs[f"{OURS}, over the thesis"] = scores[THESIS], scores[OURS]
    print(levels(scores), gains(pairs), sep="\n\n")


if __name__ == "__main__":
    main()
