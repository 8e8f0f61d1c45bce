"""The snippets of the pages on predicting run as they are written."""

import json
import shlex
import shutil

import cv2
import pytest

from tests.commands.helpers import command
from tests.helpers import CLASSES, snippets


@pytest.fixture(autouse=True)
def readers_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run, tmp_path / "output/mine")
    for name in ("photos", "test2017"):
        shutil.copytree(run.parent / "data/images", tmp_path / name)
    shutil.copy("photos/1.jpg", "photo.jpg")


def test_python_api(tmp_path, capsys):
    exec("\n".join(snippets("python-api.md", "python")), {})
    assert "'car': 1" in capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("*.png")} == {"overlay", "hidden", "truth"}


def test_predict(tmp_path):
    video = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 10, (96, 64))
    video.write(cv2.imread("photo.jpg"))
    video.release()
    images = [{"id": 1, "file_name": "1.jpg", "width": 96, "height": 64}]
    content = {"images": images, "categories": CLASSES}
    (tmp_path / "image_info_test-dev2017.json").write_text(json.dumps(content))
    for line in snippets("predict.md", "sh"):
        command(*shlex.split(line)[1:])
    written = ["overlays/1.jpg", "overlays/clip.mp4", "panoptic/clip.mp4/000000.png"]
    assert all((tmp_path / "out" / name).exists() for name in written)
    assert "hidden_by" in (tmp_path / "out/panoptic.json").read_text()
    assert (tmp_path / "submission/panoptic/1.png").exists()
