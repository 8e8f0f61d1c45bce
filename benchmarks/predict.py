"""The time and peak memory of `predict`, on copies of a photograph that is resized first.

python benchmarks/predict.py RUN PHOTO [--megapixels 12] [--files 10 1000]
"""

import argparse
import math
import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from processes import OURS, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--megapixels", type=float, default=12)
    parser.add_argument("--files", type=int, nargs="+", default=[10, 1000])
    args = parser.parse_args()
    for count in args.files:
        with tempfile.TemporaryDirectory() as folder, Image.open(args.photo) as photo:
            photos, out = Path(folder, "photos"), Path(folder, "out")
            photos.mkdir()
            scale = math.sqrt(args.megapixels * 1e6 / math.prod(photo.size))
            ImageOps.scale(photo.convert("RGB"), scale).save(photos / "0.jpg")
            for number in range(1, count):
                (photos / f"{number}.jpg").hardlink_to(photos / "0.jpg")
            name = f"{count} file(s) of {args.megapixels:g} MP"
            measure(name, OURS, "predict", photos, "--model", args.run, "--out", out)


if __name__ == "__main__":
    main()
