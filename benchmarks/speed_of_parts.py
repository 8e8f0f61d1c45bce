"""The starter, the deformable conv and the two mergers, as speed.py times them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from timing import TIME, Outcome, Stopwatch, ratio
from torch import Tensor
from torchvision.ops import deform_conv2d
from workload import SIZE, THINGS, disc_logits, random_boxes

from panoptic_comp import Predictor
from panoptic_comp.fusion.calibration_file import Calibration
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.modeling.meta_arch.panoptic_loss import panoptic_logits
from panoptic_comp.ops.deform_conv import deform_conv
from panoptic_comp.structures import Evidence

STUFF = 53
PHOTO = Path(__file__).parents[1] / "docs/astronaut.jpg"


def time_starter(watch: Stopwatch) -> Outcome:
    """Through `Predictor`, on a 640x480 photograph in memory."""
    predictor = Predictor(device=watch.device)
    count = 64 if watch.is_cuda else 4
    with Image.open(PHOTO) as image:
        photo = np.array(image.convert("RGB").resize((640, 480)))
    rivals = {"one": partial(predictor, photo), "list": partial(predictor, [photo] * count)}
    timings = watch.race(f"the starter, on one image and on {count}", rivals)
    figures = {
        "starter, ms for one image": round(timings["one"][TIME], 1),
        "starter, images a second": round(1000 * count / timings["list"][TIME], 1),
    }
    return figures, {"starter": timings}


def time_deform_conv(watch: Stopwatch) -> Outcome:
    """256 to 128 channels at 200x304, in fp32. Each gets the memory layout that suits it."""
    device = watch.device
    shapes = (1, 256, 200, 304), (1, 18, 200, 304), (128, 256, 3, 3)
    x, offset, weight = (torch.randn(shape, device=device, requires_grad=True) for shape in shapes)
    channels_last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()

    def run(conv: Callable[..., Tensor], x: Tensor, with_backward: bool) -> None:
        with torch.set_grad_enabled(with_backward):
            out = conv(x, offset, weight, padding=1)
        if with_backward:
            torch.autograd.grad(out, (x, offset, weight), out.detach())

    timings = {
        name: watch.race(
            name,
            {
                "torchvision": partial(run, deform_conv2d, x, with_backward),
                "ours": partial(run, deform_conv, channels_last, with_backward),
            },
        )
        for name, with_backward in (("deform_conv", False), ("deform_conv_with_backward", True))
    }
    return {name: ratio(one, "ours", "torchvision") for name, one in timings.items()}, timings


def time_mergers(watch: Stopwatch) -> Outcome:
    mergers: dict[str, Callable[[Evidence], object]] = {
        "panoptic_head": PanopticHead(THINGS),
        "greedy_merge": Calibration([""] * THINGS).merger(),
    }
    some, many = _evidence(100, watch.device), _evidence(1000, watch.device)
    rivals: dict[str, Callable[[], object]] = {"dense head": partial(_dense_head, some)}
    for name, merger in mergers.items():
        rivals |= {name: partial(merger, some), f"{name}, 1000": partial(merger, many)}
    timings, ratios = watch.race("100 instances", rivals), {}
    for name in mergers:
        ratios[name] = ratio(timings, name, "dense head")
        ratios[f"{name}_ten_times_the_instances"] = ratio(timings, f"{name}, 1000", name)
    return ratios, {"mergers": timings}


def _dense_head(evidence: Evidence) -> Tensor:
    """Only its logits and their argmax: no pruning, vote or segments."""
    assert evidence.semantic_logits is not None
    semantic = F.interpolate(evidence.semantic_logits[None], SIZE, mode="bilinear")
    things = evidence.boxes, evidence.classes, evidence.mask_logits, evidence.scores > 0
    boxes, classes, masks, is_real = (part[None] for part in things)
    return panoptic_logits(semantic, boxes, classes, masks, is_real, THINGS).max(1).indices


def _evidence(count: int, device: str) -> Evidence:
    """Each class's logits are smooth noise, with hills about 100 pixels apart."""
    torch.manual_seed(0)
    noise = 3 * torch.randn(1, THINGS + STUFF, 8, 12)
    tensors = (
        random_boxes(count, SIZE),
        torch.randint(THINGS, (count,)),
        torch.linspace(1, 0.7, count),
        disc_logits().repeat(count, 1, 1),
        F.interpolate(noise, (SIZE[0] // 4, SIZE[1] // 4), mode="bicubic")[0],
    )
    boxes, classes, scores, masks, semantic = (tensor.to(device) for tensor in tensors)
    return Evidence(boxes, classes, scores, masks, SIZE, SIZE, semantic, semantic_stride=4)
