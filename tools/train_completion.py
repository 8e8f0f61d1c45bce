"""Train a completion network from scratch, on labels in any form that panoptic-comp reads.

python tools/train_completion.py train.json --out RUN/completion.safetensors --device cuda

Visible masks are enough, and no photograph is needed. True amodal masks are used where they exist.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from panoptic_comp.commands.errors import without_traceback
from panoptic_comp.commands.label_arguments import LABELS_HELP, add_kinds, source_of
from panoptic_comp.completion.crops import class_codes, plain_name
from panoptic_comp.completion.examples import add_examples
from panoptic_comp.completion.training import Examples, train_network
from panoptic_comp.data.labels import find_splits
from panoptic_comp.errors import UserError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", nargs="+", type=Path, help=LABELS_HELP)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=70, help="the default suits an H100")
    parser.add_argument("--batch-size", type=int, default=512)
    add_kinds(parser)
    without_traceback(partial(train, parser.parse_args()))


def train(args: argparse.Namespace) -> None:
    # An export's first split is its training set.
    sources = [next(iter(find_splits(source_of(args, path)).values())) for path in args.labels]
    datasets = [source.read() for source in sources]
    things = [name for d in datasets for name in d.categories.thing_names]
    class_names = list({plain_name(name): name for name in things}.values())
    examples = Examples()
    for path, dataset in zip(args.labels, datasets, strict=True):
        codes = class_codes(dataset.categories, class_names)
        for record in tqdm(dataset.records, f"Reading {path.name}", unit="image"):
            add_examples(examples, record, dataset.categories, codes)
    if not examples.shapes:
        raise UserError(f"{args.labels[0]} has no thing that is seen whole. Add other labels.")
    print(f"{len(examples.shapes)} whole shapes, {len(examples.true_samples)} true amodal masks")

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    train_network(class_names, examples, args.seconds, args.device, args.batch_size).save(args.out)
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
