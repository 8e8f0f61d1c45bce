import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.commands.helpers import command, failure


def predicted_names(out):
    return [
        image["file_name"] for image in json.loads((out / "panoptic.json").read_text())["images"]
    ]


@pytest.fixture
def photos(run, tmp_path):
    return shutil.copytree(run.parent / "data/images", tmp_path / "photos")


def test_predict_then_evaluate_gives_the_scores_of_training(run, photos, tmp_path, capsys):
    out, scores = tmp_path / "out", tmp_path / "scores.json"
    command("predict", photos, "--model", run, "--out", out, "--opts", "MODEL.DEVICE", "cpu")
    command("evaluate", run.parent / "data/labels.json", out / "panoptic.json", "--json", scores)
    ours, training = (json.loads(path.read_text()) for path in (scores, run / "results.json"))
    assert ours.keys() == training.keys()
    assert ours["per_class"] == training["per_class"]
    assert f"{training['PQ']:.1f}" in capsys.readouterr().out
    assert sorted(path.name for path in (out / "overlays").iterdir()) == ["1.jpg", "2.jpg"]


def test_equal_stems_and_nested_folders_each_get_their_own_file(run, photos):
    (photos / "été").mkdir()
    for name in ("1.PNG", "1.jpg.png", "été/1.jpg"):
        Image.open(photos / "1.jpg").save(photos / name)
    for _ in range(2):  # the second time, the first results lie among the inputs
        command("predict", photos, "--model", run, "--out", photos / "out")
        assert predicted_names(photos / "out") == [
            "1.PNG",
            "1.jpg",
            "1.jpg.png",
            "2.jpg",
            "été/1.jpg",
        ]
        assert len(list((photos / "out/panoptic").rglob("*.png"))) == 5


def test_equal_names_in_two_inputs_are_told_apart(run, photos, tmp_path):
    other = shutil.copytree(photos, tmp_path / "other")
    command("predict", photos / "1.jpg", other / "1.jpg", "--model", run, "--out", tmp_path / "out")
    assert predicted_names(tmp_path / "out") == ["photos/1.jpg", "other/1.jpg"]


def test_16_bit_grey_predicts_like_8_bit(run, photos, tmp_path):
    grey = np.asarray(Image.open(photos / "1.jpg").convert("L"))
    Image.fromarray(grey).save(photos / "eight.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(photos / "sixteen.png")
    command("predict", photos, "--model", run, "--out", tmp_path)
    overlays = tmp_path / "overlays"
    assert (overlays / "eight.jpg").read_bytes() == (overlays / "sixteen.jpg").read_bytes()


def test_a_corrupt_photo_is_named_and_the_rest_are_written(run, photos, tmp_path):
    (photos / "1.jpg").write_bytes((photos / "1.jpg").read_bytes()[:900])
    assert "1.jpg" in failure("predict", photos, "--model", run, "--out", tmp_path / "out")
    assert predicted_names(tmp_path / "out") == ["2.jpg"]


def test_no_command_overwrites_labels(run, photos, labels):
    mine = labels.rename(labels.with_name("panoptic.json"))
    content = mine.read_text()
    assert "not written by predict" in failure(
        "predict", photos, "--model", run, "--out", mine.parent
    )
    assert "overwrite" in failure("evaluate", mine, mine, "--json", mine)
    assert mine.read_text() == content


def test_any_colour_mode_and_rotation_gives_the_same_map(run, photos, tmp_path):
    photo, exif = Image.open(photos / "1.jpg"), Image.Exif()
    exif[0x0112] = 6
    photo.convert("RGBA").save(photos / "alpha.png")
    photo.convert("CMYK").save(photos / "print.tif")
    photo.transpose(Image.Transpose.ROTATE_90).save(photos / "rotated.png", exif=exif)
    command("predict", photos, "--model", run, "--out", tmp_path)
    maps = [
        (tmp_path / f"panoptic/{n}.png").read_bytes() for n in ("1", "alpha", "print", "rotated")
    ]
    assert len(set(maps)) == 1


def test_what_is_transparent_is_not_seen(run, tmp_path):
    for name, color in (("red", (255, 0, 0, 0)), ("blue", (0, 0, 255, 0))):
        Image.new("RGBA", (96, 64), color).save(tmp_path / f"{name}.png")
    command("predict", tmp_path, "--model", run, "--out", tmp_path)
    assert len({path.read_bytes() for path in (tmp_path / "overlays").iterdir()}) == 1


@pytest.mark.parametrize("size", [(1, 1), (1, 3000), (3000, 2), (3000, 2000)])
def test_the_map_has_the_size_of_the_photo(run, tmp_path, size):
    Image.new("RGB", size, (0, 200, 0)).save(tmp_path / "photo.png")
    command("predict", tmp_path / "photo.png", "--model", run, "--out", tmp_path)
    assert Image.open(tmp_path / "panoptic/photo.png").size == size


@pytest.mark.parametrize("side", [9000, 14000])
def test_a_photo_past_the_limit_is_refused_before_anything_is_written(run, tmp_path, side):
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    message = failure("predict", tmp_path / "huge.png", "--model", run, "--out", tmp_path / "out")
    assert "huge.png has more than 80 megapixels" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("damage", ["missing", "cut short", "of the baseline"])
def test_bad_weights_are_an_error(run, photos, tmp_path, damage):
    copy = shutil.copytree(run, tmp_path / "copy")
    weights = copy / "model_final.pth"
    if damage == "cut short":
        weights.write_bytes(weights.read_bytes()[:5000])
    elif damage == "missing":
        weights.unlink()
    else:
        shutil.copy(copy / "baseline/model_final.pth", weights)
    assert "model_final.pth" in failure("predict", photos, "--model", copy, "--out", tmp_path)
