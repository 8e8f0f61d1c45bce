"""Time our R50 models against Detectron2's PanopticFPN R50, in turn, in one process.

python benchmarks/speed.py [--device cuda] [--only inference training ...] [--profile] [--json FILE]
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import torch
from detectron2.engine import AMPTrainer, SimpleTrainer
from detectron2.layers import FrozenBatchNorm2d
from detectron2.solver import build_optimizer as build_stock_optimizer
from detectron2.utils.events import EventStorage
from speed_of_parts import time_deform_conv, time_mergers, time_starter
from timing import Outcome, Stopwatch, ratio
from workload import CONFIGS, Workload, after

from panoptic_comp.files import write_json
from panoptic_comp.inference.models import Segmenter
from panoptic_comp.modeling.precision import has_native_bf16
from panoptic_comp.structures import Panoptic
from panoptic_comp.training.solver import build_optimizer
from panoptic_comp.training.step import MixedPrecisionTrainer
from panoptic_comp.training.stopping import StopRequest

OURS = [name for name in CONFIGS if name != "stock"]
TUNED = "stock, folded, channels last, bf16"


def time_inference(watch: Stopwatch, models: Sequence[str]) -> Outcome:
    """Ours go from the image to the panoptic map. With dense outputs, they give all of stock's."""
    has_bf16 = watch.is_cuda or has_native_bf16()
    precisions = ["bf16"] * has_bf16 + ["fp32"]
    stock = {name: Workload("stock", watch.device) for name in ["stock", *[TUNED] * has_bf16]}
    if has_bf16:
        _fold_and_go_channels_last(stock[TUNED].model)
    ours = {f"{n}, {p}": Workload(n, watch.device, p) for p in precisions for n in models}

    @torch.no_grad()
    def predict(model: Callable[[Any], Any], inputs: Any, in_bf16: bool = False) -> None:
        with torch.autocast(watch.device, torch.bfloat16, enabled=in_bf16):
            model(inputs)

    ratios: dict[str, float] = {}
    timings = {}
    for count in (20, 100):
        title = f"{count} detections"
        rivals = {
            name: partial(predict, load.model, load.test_inputs(count), name == TUNED)
            for name, load in stock.items()
        }
        for name, load in ours.items():
            inputs, segmenter = load.test_inputs(count), Segmenter(load.model)
            _check_work(name, segmenter(inputs)[0][1], count)
            rivals[name] = partial(predict, segmenter, inputs)
            if name.endswith(precisions[0]):
                rivals[f"{name}, dense outputs"] = partial(predict, load.model, inputs)
        timings[title] = watch.race(title, rivals)
        ratios |= {f"{title}, {n}": ratio(timings[title], n, "stock") for n in list(rivals)[1:]}
    return ratios, timings


def time_training(watch: Stopwatch, models: Sequence[str]) -> Outcome:
    """Stock has Detectron2's own trainer. A GPU uses mixed precision, and a CPU fp32."""
    side, batch_sizes = (800, (2, 4, 8)) if watch.is_cuda else (480, (2,))
    loads = {name: Workload(name, watch.device, side=side) for name in ["stock", *models]}
    ratios: dict[str, float] = {}
    timings = {}
    for images in batch_sizes:
        title, rivals = f"training step, batch {images}", {}
        for name, load in loads.items():
            cfg, model, loader = load.cfg, load.model, repeat(load.training_batch(images))
            if name == "stock":
                stock_trainer = AMPTrainer if watch.is_cuda else SimpleTrainer
                trainer = stock_trainer(model, loader, build_stock_optimizer(cfg, model))
            else:
                optimizer = build_optimizer(cfg, model)
                trainer = MixedPrecisionTrainer(cfg, model, loader, optimizer, StopRequest())
            rivals[name] = trainer.run_step
        with EventStorage():
            timings[title] = watch.race(title, rivals)
        ratios |= {f"{title}, {name}": ratio(timings[title], name, "stock") for name in models}
    return ratios, timings


def _check_work(name: str, panoptic: Panoptic, count: int) -> None:
    """A model that lost its things on the way would look fast."""
    merged = sum(segment.score is not None for segment in panoptic.segments)
    if merged < count / 4:
        raise SystemExit(f"{name} merged only {merged} of {count} things.")


def _fold_and_go_channels_last(model: Any) -> None:
    for conv in list(model.backbone.modules()):
        if isinstance(norm := getattr(conv, "norm", None), FrozenBatchNorm2d):
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = torch.nn.utils.fuse_conv_bn_weights(
                conv.weight, None, *statistics
            )
            conv.norm = None
    model.to(memory_format=torch.channels_last)
    # Resizing is slow on channels-last logits, and RoIAlign would round its boxes in bf16.
    for pooler in (model.roi_heads.box_pooler, model.roi_heads.mask_pooler):
        pooler.register_forward_pre_hook(lambda _, args: ([x.float() for x in args[0]], args[1]))
    after(model.sem_seg_head.predictor, "forward", lambda logits: logits.float().contiguous())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    names = ["inference", "training", "starter", "deform_conv", "mergers"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--models", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--repeats", type=int, help="the default is 20 on a GPU, and 3 on a CPU")
    parser.add_argument("--profile", action="store_true", help="list the costliest operators")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    watch = Stopwatch(args.device, args.repeats, args.profile)
    parts: dict[str, Callable[[], Outcome]] = {
        "inference": partial(time_inference, watch, args.models),
        "training": partial(time_training, watch, args.models),
        "starter": partial(time_starter, watch),
        "deform_conv": partial(time_deform_conv, watch),
        "mergers": partial(time_mergers, watch),
    }
    ratios: dict[str, float] = {}
    timings = {}
    for part in args.only:
        outcome = parts[part]()
        ratios.update(outcome[0])
        timings.update(outcome[1])
    print("", *(f"{name}: {value}" for name, value in ratios.items()), sep="\n")
    if args.json:
        setting = {"device": args.device, "threads": torch.get_num_threads()}
        write_json(args.json, {"ratios": ratios, "timings": timings, **setting}, indent=1)


if __name__ == "__main__":
    main()
