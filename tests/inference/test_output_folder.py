import errno
import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from panoptic_comp.errors import UserError
from panoptic_comp.inference.output_folder import OutputFolder
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES, SKY, panoptic

CATEGORIES = Categories.from_coco(CLASSES)
WIDE, TALL = panoptic("112", (1, CAR), (2, SKY)), panoptic("3 3 3", (3, SKY))


def folder(out, *names, categories=CATEGORIES):
    return OutputFolder(out, categories, {name: name for name in names})


def write(out, image, *names):
    with folder(out, *names) as results:
        for name in names:
            results.add(name, image, overlay=Image.new("RGB", (4, 4)))


def widths(out):
    """By image name, once each entry has been checked against its PNG."""
    content = json.loads((out / "panoptic.json").read_text())
    for image, entry in zip(content["images"], content["annotations"], strict=True):
        red = np.asarray(Image.open(out / "panoptic" / entry["file_name"]))[..., 0]
        assert red.shape == (image["height"], image["width"])
        assert set(red.ravel()) == {segment["id"] for segment in entry["segments_info"]}
    return {image["file_name"]: image["width"] for image in content["images"]}


def test_a_second_run_keeps_earlier_results_and_replaces_its_own(tmp_path):
    write(tmp_path, WIDE, "a.jpg", "b.jpg")
    write(tmp_path, TALL, "b.jpg", "c.jpg")
    assert widths(tmp_path) == {"a.jpg": 3, "b.jpg": 1, "c.jpg": 1}


def test_a_later_image_of_the_same_stem_gets_its_own_png(tmp_path):
    write(tmp_path, WIDE, "a.jpg", "a.png.jpg")
    write(tmp_path, TALL, "a.png")
    assert widths(tmp_path) == {"a.jpg": 3, "a.png.jpg": 3, "a.png": 1}


def test_other_classes_and_other_images_of_the_same_ids_are_refused(tmp_path):
    with OutputFolder(tmp_path, CATEGORIES, {1: "a.jpg"}) as results:
        results.add(1, WIDE)
    other = replace(CATEGORIES, names=("cat", *CATEGORIES.names[1:]))
    with pytest.raises(UserError, match="other classes"), folder(tmp_path, "b", categories=other):
        pass
    with (
        pytest.raises(UserError, match="other images"),
        OutputFolder(tmp_path, CATEGORIES, {1: "b"}),
    ):
        pass
    assert widths(tmp_path) == {"a.jpg": 3}


def test_the_file_is_true_while_pngs_change_and_after_sigterm(tmp_path):
    write(tmp_path, WIDE, "a", "b", "c")
    with pytest.raises(SystemExit) as stop, folder(tmp_path, "a", "b") as results:
        results.add("a", TALL)
        assert widths(tmp_path) == {"c": 3}  # This is what SIGKILL would leave.
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)
    assert stop.value.code == 143
    assert widths(tmp_path) == {"a": 1, "b": 3, "c": 3}
    assert [path.name for path in sorted((tmp_path / "overlays").iterdir())] == ["b.jpg", "c.jpg"]


def test_two_runs_at_once_keep_each_others_results(tmp_path):
    with folder(tmp_path, "a") as first:
        first.add("a", WIDE)
        write(tmp_path, TALL, "b")
    assert widths(tmp_path) == {"a": 3, "b": 1}


def test_on_a_full_disk_the_latest_results_make_room_for_the_file(tmp_path, monkeypatch):
    def replace_if_room(scratch, path):
        if len(list(tmp_path.rglob("*.png"))) + (path.suffix == ".json") * 2 >= 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return scratch.rename(path)

    monkeypatch.setattr(Path, "replace", replace_if_room)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path, WIDE, *"abcdefgh")
    assert widths(tmp_path) == {"a": 3, "b": 3}
    assert len(list(tmp_path.rglob("*.png"))) == 2


@pytest.mark.parametrize("name", ["../../a.jpg", "{}/a.jpg", "C:\\data\\a.jpg"])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    write(tmp_path / "x/out", WIDE, name.format(tmp_path))
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "x/out/panoptic/a.png"]
