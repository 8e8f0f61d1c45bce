"""Train configs one after the other, and print the rows of docs/results.md.

python benchmarks/accuracy.py cpu/scenes_thesis.yaml --out output/benchmarks
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from panoptic_comp.files import read_json

COLUMNS = ("PQ", "PQ_th", "PQ_st", "recall_th", "mIoU", "visible_box_AP", "visible_mask_AP")
TRAIN_NET = Path(__file__).parent.parent / "train_net.py"


def row(name: str, run: Path, minutes: str) -> str:
    results = read_json(run / "results.json")
    return f"| {name} | {' | '.join(f'{results[key]:.1f}' for key in COLUMNS)} | {minutes} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--out", type=Path, default=Path("output/benchmarks"))
    args = parser.parse_args()
    rows = [f"| config | {' | '.join(COLUMNS)} | minutes |"]
    for config in args.configs:
        run, start = args.out / Path(config).stem, time.perf_counter()
        command = [sys.executable, TRAIN_NET, "--config-file", config, "OUTPUT_DIR", run]
        subprocess.run(command, check=True)
        rows.append(row(config, run, f"{(time.perf_counter() - start) / 60:.0f}"))
        if (run / "baseline").is_dir():
            rows.append(row("its UPSNet baseline", run / "baseline", "included"))
    print("\n".join(rows))


if __name__ == "__main__":
    main()
