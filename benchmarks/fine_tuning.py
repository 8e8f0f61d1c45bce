"""`train --data` against the clock, on the pigs set. Run it on an otherwise idle machine.

python benchmarks/fine_tuning.py PIGS [--out output/fine_tuning] [--only pigs dozen]

The whole set gets 5 minutes, and its score is the one that the command prints. A dozen of its
training photographs get 2 minutes, and are then scored on the same validation images.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from processes import OURS

from panoptic_comp.data.labels import Source
from panoptic_comp.evaluation.result_files import score_file
from panoptic_comp.files import read_json


def command(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", OURS, *map(str, arguments)], check=True)
    return time.perf_counter() - start


def write_dozen(pigs: Path, folder: Path) -> Path:
    """Twelve training photographs, evenly spread by name, with no validation set."""
    photos = sorted((pigs / "train/images").iterdir())
    for photo in (photos[number * len(photos) // 12] for number in range(12)):
        for path in (photo, pigs / "train/labels" / f"{photo.stem}.txt"):
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / path.parent.name / path.name)
    (folder / "data.yaml").write_text("train: images\nnames: [pig]\n")
    return folder / "data.yaml"


def row(name: str, seconds: float, results: dict[str, Any]) -> str:
    groups = (results["occlusion"][key] for key in ("pure", "type_I"))
    found = " | ".join(f"{round(g['recall'] * g['count'] / 100)} of {g['count']}" for g in groups)
    return f"| {name} | {seconds:.0f} s | {results['PQ_th']:.1f} | {found} | {results['FP_th']} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pigs", type=Path)
    parser.add_argument("--out", type=Path, default=Path("output/fine_tuning"))
    parser.add_argument("--only", nargs="+", choices=["pigs", "dozen"], default=["pigs", "dozen"])
    args = parser.parse_args()
    labels = args.pigs / "data.yaml"
    rows = ["| Run | Time | Thing PQ | Alone, found | Beside another, found | False pigs |"]
    rows.append("|---" * 6 + "|")
    if "pigs" in args.only:
        run = args.out / "pigs"
        seconds = command("train", "--data", labels, "--out", run, "--minutes", 5)
        rows.append(row("111 photographs, `--minutes 5`", seconds, read_json(run / "results.json")))
    if "dozen" in args.only:
        dozen, run = write_dozen(args.pigs, args.out / "dozen_data"), args.out / "dozen"
        seconds = command("train", "--data", dozen, "--out", run, "--minutes", 2)
        command("predict", args.pigs / "valid/images", "--model", run, "--out", run / "valid")
        results = score_file(Source(labels), run / "valid/panoptic.json").results
        rows.append(row("12 photographs, `--minutes 2`", seconds, results))
    print("\n".join(rows))


if __name__ == "__main__":
    main()
