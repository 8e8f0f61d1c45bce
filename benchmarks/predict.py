"""The time and peak memory of `predict`, and the speed of `Predictor`, on copies of a photograph.

python benchmarks/predict.py MODEL PHOTO [--megapixels 12] [--files 10 1000] [--video] [--api]
"""

import argparse
import math
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from processes import OURS, measure

_WARM_UP, _SINGLE_CALLS = 3, 20


def time_command(model: str, photo: Image.Image, count: int, as_video: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        inputs, out = Path(folder, "inputs"), Path(folder, "out")
        inputs.mkdir()
        if as_video:
            codec, bgr = cv2.VideoWriter.fourcc(*"mp4v"), np.asarray(photo)[..., ::-1]
            video = cv2.VideoWriter(str(inputs / "clip.mp4"), codec, 25, photo.size)
            for shift in range(count):
                video.write(np.roll(bgr, shift, axis=1))
            video.release()
        else:
            photo.save(inputs / "0.jpg")
            for number in range(1, count):
                (inputs / f"{number}.jpg").hardlink_to(inputs / "0.jpg")
        name = f"{count} {'frame' if as_video else 'file'}(s) of {photo.width}x{photo.height}"
        measure(name, OURS, "predict", inputs, "--model", model, "--out", out)


def time_api(model: str, photo: Image.Image, counts: list[int]) -> None:
    from panoptic_comp import Predictor  # Its memory would be counted as the command's.

    predictor, pixels = Predictor(model), np.array(photo)
    seconds = []
    for _ in range(_WARM_UP + _SINGLE_CALLS):
        start = time.perf_counter()
        predictor(pixels)
        seconds.append(time.perf_counter() - start)
    print(f"One array: {1000 * statistics.median(seconds[_WARM_UP:]):.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        photo.save(path := Path(folder, "photo.jpg"))
        for count in counts:
            predictor([pixels] * min(count, 8 + count % 8))  # It warms up both sizes of batch.
            for form, image in (("arrays", pixels), ("paths", path)):
                start = time.perf_counter()
                predictor([image] * count)
                rate = count / (time.perf_counter() - start)
                print(f"A list of {count} {form}: {rate:.1f} images a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo", type=Path)
    parser.add_argument("--megapixels", type=float, default=12)
    parser.add_argument("--files", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--video", action="store_true", help="make the copies a video's frames")
    parser.add_argument("--api", action="store_true", help="time Predictor, and not the command")
    args = parser.parse_args()
    with Image.open(args.photo) as original:
        scale = math.sqrt(args.megapixels * 1e6 / math.prod(original.size))
        photo = ImageOps.scale(original.convert("RGB"), scale)
    if args.api:
        time_api(args.model, photo, args.files)
        return
    for count in args.files:
        time_command(args.model, photo, count, args.video)


if __name__ == "__main__":
    main()
