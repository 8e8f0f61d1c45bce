"""Time `evaluate` on many COCO-sized images, against panopticapi if it is installed.

python benchmarks/evaluation.py GT.json PRED.json --masks GT_DIR PRED_DIR [--images 5000]

The files' images are repeated to reach the count. Each timing is a process of its own.
"""

import argparse
import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from processes import OURS, measure

PANOPTICAPI = "import sys; from panopticapi.evaluation import pq_compute; pq_compute(*sys.argv[1:])"
WITHOUT_OCCLUSION = (
    "import sys; sys.argv[0] = 'panoptic-comp';"
    "import numpy; from panoptic_comp.evaluation import image_scores as s, occlusion;"
    "s.describe_things = lambda *_: numpy.zeros(0, occlusion.THING);"
    "s._false_things = lambda *_: numpy.zeros(0, s.FALSE_THING);"
)


def repeated(content: dict[str, Any], ids: list[Any], count: int) -> dict[str, Any]:
    """`count` images, numbered from 0, going round those of `ids`."""
    result = dict(content)
    for key, id_key in (("images", "id"), ("annotations", "image_id")):
        if key in content:
            entries = {entry[id_key]: entry for entry in content[key]}
            result[key] = [{**entries[ids[n % len(ids)]], id_key: n} for n in range(count)]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="JSON")
    parser.add_argument("--masks", nargs=2, type=Path, required=True, metavar="DIR")
    parser.add_argument("--images", type=int, default=5000)
    args = parser.parse_args()
    contents = [json.loads(path.read_bytes()) for path in args.files]
    ids = [annotation["image_id"] for annotation in contents[0]["annotations"]]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("truth.json", "predictions.json")]
        ours = ["evaluate", *paths, "--gt-masks", args.masks[0], "--pred-masks", args.masks[1]]
        for count in (args.images // 10, args.images):
            for path, content in zip(paths, contents, strict=True):
                path.write_text(json.dumps(repeated(content, ids, count)))
            measure(f"evaluate, {count} images", OURS, *ours)
        measure("without the occlusion measures", WITHOUT_OCCLUSION + OURS, *ours)
        if find_spec("panopticapi"):
            measure("panopticapi", PANOPTICAPI, *paths, *args.masks)


if __name__ == "__main__":
    main()
