"""Time the thesis's R50 model against Detectron2's PanopticFPN R50, in turn, in one process.

python benchmarks/speed.py [--json FILE] [--only inference training deform_conv mergers]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.utils.events import EventStorage
from speed_of_parts import time_deform_conv, time_mergers
from timing import Stopwatch, Timings, ratio
from workload import STOCK, THESIS, Workload

from panoptic_comp.files import write_json
from panoptic_comp.inference.models import Segmenter
from panoptic_comp.modeling.precision import has_native_bf16
from panoptic_comp.training.trainer import Trainer

Outcome = tuple[dict[str, float], dict[str, Timings]]  # ratios, and the timings behind them


def time_inference(watch: Stopwatch, device: str) -> Outcome:
    precisions = ["fp32", "bf16"] if device == "cuda" or has_native_bf16() else ["fp32"]
    tuned = f"stock, folded, channels last, {precisions[-1]}"
    stock = {name: Workload(STOCK, device) for name in ("stock", tuned)}
    ours = {f"ours, {precision}": Workload(THESIS, device, precision) for precision in precisions}
    _fold_and_go_channels_last(stock[tuned].model)
    for name, load in (stock | ours).items():
        _watch_stages(watch, load.model, is_ours=name in ours)

    @torch.no_grad()
    def predict(model: Callable[[Any], Any], inputs: Any, in_bf16: bool = False) -> None:
        with torch.autocast(device, torch.bfloat16, enabled=in_bf16):
            model(inputs)

    timings = {}
    for count in (20, 100):
        rivals = {}
        for name, load in (stock | ours).items():
            inputs = load.test_inputs(count)
            model = Segmenter(load.model) if name in ours else load.model
            rivals[name] = partial(predict, model, inputs, name in stock and "bf16" in name)
        rivals["ours, fp32, with dense outputs"] = partial(
            predict, ours["ours, fp32"].model, inputs
        )
        timings[f"{count} detections"] = watch.race(f"{count} detections", rivals)
    return {
        f"inference_{name}": max(ratio(one, f"ours, {name}", "stock") for one in timings.values())
        for name in precisions
    }, timings


def time_training(watch: Stopwatch, device: str) -> Outcome:
    def step(model: Any, batch: Any, optimizer: Any) -> None:
        loss = sum(model(batch).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    rivals = {}
    for name, config in (("stock", STOCK), ("ours", THESIS)):
        load = Workload(config, device)
        load.cfg.SOLVER.BASE_LR = 1e-6  # random weights would blow up
        optimizer = Trainer.build_optimizer(load.cfg, load.model.train())
        watch.watch(load.model, "forward", "forward")
        rivals[name] = partial(step, load.model, load.training_batch(), optimizer)
    with EventStorage():
        timings = watch.race("training step", rivals)
    return {"train_step": ratio(timings, "ours", "stock")}, {"training step": timings}


def _watch_stages(watch: Stopwatch, model: Any, is_ours: bool) -> None:
    """The rest is mostly pasting and merging."""
    watch.watch(model.backbone, "forward", "backbone")
    watch.watch(model.sem_seg_head, "layers" if is_ours else "forward", "semantic")
    watch.watch(model.proposal_generator, "forward", "RPN")
    watch.watch(model.roi_heads, "detect" if is_ours else "_forward_box", "boxes")
    watch.watch(model.roi_heads, "mask_logits" if is_ours else "_forward_mask", "masks")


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
    model.sem_seg_head.predictor.register_forward_hook(lambda _, x, y: y.float().contiguous())


PARTS = {
    "inference": time_inference,
    "training": time_training,
    "deform_conv": time_deform_conv,
    "mergers": time_mergers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    ratios: dict[str, float] = {}
    timings: dict[str, Timings] = {}
    for part in args.only:
        outcome = PARTS[part](Stopwatch(args.device, args.repeats), args.device)
        ratios, timings = ratios | outcome[0], timings | outcome[1]
    print("", *(f"{name}: {value}" for name, value in ratios.items()), sep="\n")
    if "inference" in args.only and "inference_bf16" not in ratios:
        print("inference_bf16: not timed, since this CPU would only emulate it")
    if args.json:
        setting = {"device": args.device, "threads": torch.get_num_threads()}
        write_json(args.json, {"ratios": ratios, "timings": timings, **setting}, indent=1)


if __name__ == "__main__":
    main()
