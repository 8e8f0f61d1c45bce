"""An export's folder of COCO files, one for each split, wherever its tool puts them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from panoptic_comp.data.formats import WHOLE, LabelLayout, LabelPath, split_named_in
from panoptic_comp.errors import UserError
from panoptic_comp.files import METRICS, is_result, read_json

if TYPE_CHECKING:
    from panoptic_comp.data.labels import Source

# COCO and CVAT keep the files of other tasks beside the masks.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "image_info_", "labels_", ".")
# A larger file is not parsed just to see what it is.
_SMALL_BYTES = 2_000_000
# A folder with more JSON files than this has one for each image.
_MAX_FILES = 40


class CocoFolder(LabelLayout):
    description = "a folder of COCO files, one for each split"
    rank = 50

    def recognises(self, labels: LabelPath) -> bool:
        return labels.path.is_dir() and bool(_coco_files(labels.path))

    def splits(self, source: "Source") -> dict[str, "Source"]:
        by_split = defaultdict(list)
        for path in _coco_files(source.labels):
            inside = path.relative_to(source.labels).with_suffix("")
            by_split[split_named_in(str(inside)) or WHOLE].append(path)
        if len(by_split) > 1:
            by_split.pop(WHOLE, None)
        splits = {}
        for name, paths in by_split.items():
            # A panoptic file has the things of the instances file beside it, and the stuff too.
            paths = [
                p for p in paths if "panoptic" in p.stem or p.with_suffix("").is_dir()
            ] or paths
            if len(paths) > 1:
                raise UserError(
                    f"{source.labels} has several COCO files that could be meant, such as "
                    f"{paths[0]} and {paths[1]}. Name one of them."
                )
            splits[name] = replace(source, labels=paths[0], split="")
        return splits


def _coco_files(folder: Path) -> list[Path]:
    files = []
    for parent in [folder, *sorted(folder.glob("[!.]*/")), *sorted(folder.glob("*/annotations/"))]:
        paths = sorted(parent.glob("*.[jJ][sS][oO][nN]"))
        if len(paths) <= _MAX_FILES:
            skipped = (*_OTHER_TASKS, METRICS)
            files += [p for p in paths if not p.name.startswith(skipped) and _is_coco(p)]
    # Predictions that were written into the dataset's folder must not become its labels.
    return [path for path in files if not is_result(path)] or files


def _is_coco(path: Path) -> bool:
    if path.stat().st_size > _SMALL_BYTES:
        with path.open("rb") as file:
            start = file.read(4096)
        return b"{" in start.partition(b"[")[0] and b'"shapes"' not in start
    content = read_json(path)
    return isinstance(content, dict) and bool(content.get("images") and content.get("annotations"))


FORMAT = CocoFolder()
