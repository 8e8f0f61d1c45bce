"""Give a trained model on a frozen ViT a refiner and a linear probe, on a CPU.

python tools/second_pass/add.py RUN LABELS --out NEW_RUN [--held-out 400] [--probe-also LABELS]

The rest of the model stays as it is. A refiner or a probe that it has is trained anew.
NEW_RUN/cache takes 8 MB for each image, and can be deleted afterwards.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from probe_fitting import fit_probe, joined, mean_tokens, with_rare_classes
from refiner_training import draws, first_pass, train_refiner
from tqdm import tqdm

from panoptic_comp import load_config
from panoptic_comp.config.model import categories_of
from panoptic_comp.data.dataset import Record
from panoptic_comp.data.labels import Source, read_for_model, write_subset
from panoptic_comp.runs.checkpoints import Checkpoint, RunCheckpointer
from panoptic_comp.runs.configs import read_config, save_config
from panoptic_comp.runs.datasets import unaugmented_mapper
from panoptic_comp.runs.folder import check_safe_to_train

_NEW_PARTS = "refiner.", "probe."


def second_pass_config(run: str, out: Path) -> CfgNode:
    """The run's config, with the starter's settings for all that follows the first pass."""
    cfg, starter = load_config(run), read_config("coco/starter.yaml")
    cfg.MODEL.DEVICE, cfg.OUTPUT_DIR = "cpu", str(out.absolute())
    cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST = starter.MODEL.ROI_HEADS.NMS_THRESH_TEST
    for key in ("REFINER", "RESCORING"):
        cfg.PANOPTIC_COMP[key] = starter.PANOPTIC_COMP[key]
    cfg.PANOPTIC_COMP.FUSION.CALIBRATION = ""
    return cfg


def mapped(cfg: CfgNode, records: Sequence[Record], title: str) -> Iterator[dict[str, Any]]:
    return map(unaugmented_mapper(cfg), tqdm(records, title, unit="image"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("labels", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--held-out", type=int, default=400, help="images to leave for tuning")
    parser.add_argument("--probe-also", type=Path, help="more labels, seen at their own size")
    parser.add_argument("--steps", type=int, default=10_000)
    args = parser.parse_args()
    check_safe_to_train(args.out, resume=False)
    cfg, cache = second_pass_config(args.run, args.out), args.out / "cache"
    torch.manual_seed(0)
    model, categories = build_model(cfg).eval(), categories_of(cfg)
    weights = Checkpoint(cfg.MODEL.WEIGHTS).weights
    kept = {key: value for key, value in weights.items() if not key.startswith(_NEW_PARTS)}
    model.load_state_dict(kept, strict=False)

    records = list(read_for_model(Source(args.labels), categories).records)
    random.Random(0).shuffle(records)
    write_subset(args.out / "held_out.txt", records[: args.held_out])
    records, epoch = records[args.held_out :], []
    cache.mkdir(exist_ok=True)
    for number, inputs in enumerate(mapped(cfg, records, "The first pass")):
        torch.save(first_pass(model, inputs), file := cache / f"{number}.pt")
        epoch += [file] * draws(inputs["instances"])
    train_refiner(model.refiner, epoch, args.steps)

    examples = [mean_tokens(model, mapped(cfg, records, "Tokens"))]
    if args.probe_also:
        unresized = cfg.clone()
        unresized.INPUT.MIN_SIZE_TEST = 0
        more = read_for_model(Source(args.probe_also), categories).records
        images = with_rare_classes(mapped(unresized, more, "More tokens"), examples[0][1])
        examples.append(mean_tokens(model, images))
    fit_probe(model.probe, *joined(examples))
    save_config(cfg)
    RunCheckpointer(model, cfg.OUTPUT_DIR, categories).save("model_final")
    print(f"Wrote {args.out}. Calibrate it on the images in {args.out / 'held_out.txt'}.")


if __name__ == "__main__":
    main()
