"""Time the training data: the mapper on COCO's images, and starting on labels of COCO's size.

python benchmarks/loading.py COCO_FOLDER [--images 118000]

The folder's training labels are repeated to reach the count. It needs `instances_train2017.json`.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from processes import measure

START = "import sys; sys.path.insert(0, sys.argv[1]); import loading; loading.start(*sys.argv[2:])"
SETTINGS = {
    "plain": [],
    "copy-paste": ["PANOPTIC_COMP.COPY_PASTE.PROBABILITY", 1.0],
    "uncut masks": ["PANOPTIC_COMP.DATA.UNCUT_MASKS", True],
}


def write_repeated(source: Path, target: Path, count: int) -> None:
    """Entry by entry, so that this process stays smaller than those that it measures."""
    content = json.loads(source.read_bytes())
    images = sorted(content["images"], key=lambda image: image["id"])
    by_image = defaultdict(list)
    for entry in content["annotations"]:
        by_image[entry["image_id"]].append(entry)
    listed = [{**images[n % len(images)], "id": n} for n in range(count)]
    with target.open("w") as file:
        file.write(json.dumps({"categories": content["categories"], "images": listed})[:-1])
        separator = ', "annotations": ['
        for number in range(count):
            for entry in by_image[images[number % len(images)]["id"]]:
                file.write(separator + json.dumps({**entry, "image_id": number}))
                separator = ","
        file.write("]}")


def config(coco: Path, labels: Path, *more: Any) -> Any:
    from panoptic_comp import load_config

    files = {
        "LABELS": labels / "panoptic_train2017.json",
        "IMAGES": coco / "train2017",
        "MASKS": coco / "panoptic_train2017",
    }
    if more == tuple(SETTINGS["uncut masks"]):
        files["INSTANCES"] = labels / "instances_train2017.json"
    keys = [
        x for key, path in files.items() for x in (f"PANOPTIC_COMP.DATA.TRAIN.{key}", str(path))
    ]
    return load_config("coco/upsnet_R50.yaml", [*keys, *more])


def start(coco: str, labels: str) -> None:
    """What a rank does before its first step, with spawned workers as under `launch`."""
    from panoptic_comp.runs.datasets import build_train_loader, training_records

    multiprocessing.set_start_method("spawn")
    cfg = config(Path(coco), Path(labels), *SETTINGS["uncut masks"])
    cfg.DATALOADER.NUM_WORKERS, cfg.SOLVER.IMS_PER_BATCH = 1, 2
    cfg.PANOPTIC_COMP.COPY_PASTE.PROBABILITY = 0.5
    training_records(cfg)  # Training checks the records before it builds the loader.
    batches = iter(build_train_loader(cfg))
    next(batches)
    (worker,) = multiprocessing.active_children()
    status = Path(f"/proc/{worker.pid}/status").read_text()
    private = int(status.partition("RssAnon:")[2].split()[0]) // 1024
    usage = resource.getrusage(resource.RUSAGE_SELF)
    note = (
        f"The rank used {usage.ru_utime + usage.ru_stime:.0f} CPU-s. A worker holds {private} MB."
    )
    (Path(labels) / "note.txt").write_text(note)


def time_mapper(coco: Path) -> None:
    from panoptic_comp.data.mapper import PanopticMapper
    from panoptic_comp.runs.datasets import training_records

    for name, settings in SETTINGS.items():
        cfg = config(coco, coco / "annotations", *settings)
        records = training_records(cfg)[:200]
        mapper = PanopticMapper(cfg, donors=records)
        mapper(records[0])
        began = time.process_time()
        for record in records:
            mapper(record)
        print(f"| mapper, {name} | {1000 * (time.process_time() - began) / len(records):.0f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--images", type=int, default=118_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind in ("panoptic", "instances"):
            file = f"{kind}_train2017.json"
            write_repeated(args.coco / "annotations" / file, folder / file, args.images)
            print(f"{file}: {(folder / file).stat().st_size / 1e6:.0f} MB")
        measure(f"start, {args.images} images", START, Path(__file__).parent, args.coco, folder)
        print((folder / "note.txt").read_text())
    time_mapper(args.coco)


if __name__ == "__main__":
    main()
