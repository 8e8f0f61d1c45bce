import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from tests.commands.helpers import command, failure
from tests.helpers import edit_json, segments_of


def results(out):
    return json.loads((out / "panoptic.json").read_text())


def predicted_names(out):
    return [image["file_name"] for image in results(out)["images"]]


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


def test_a_second_run_adds_to_the_first_with_its_own_threshold(run, photos, tmp_path):
    command("predict", photos / "1.jpg", "--model", run, "--out", tmp_path)
    command("predict", photos / "2.jpg", "--model", run, "--out", tmp_path, "--score-threshold", 1)
    classes = [
        {segment["category_id"] for segment in entry["segments_info"]}
        for entry in results(tmp_path)["annotations"]
    ]
    assert classes == [{7, 9, 20, 30}, {7, 9}]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        # As in COCO's image_info files, there are only things, and no "isthing".
        ([{"id": 20, "name": "person"}, {"id": 30, "name": "car"}], {7, 9, 20, 30}),
        ([{"id": 7, "name": "car"}], {7, 31, 9}),
        ([{"id": 1, "name": "car", "isthing": 1}, {"id": 2, "name": "sky", "isthing": 0}], {1, 2}),
    ],
)
def test_a_datasets_images_get_its_own_ids(run, photos, tmp_path, classes, expected):
    image = {"id": 581918, "file_name": "2.jpg", "width": 96, "height": 64}
    file, out = tmp_path / "image_info.json", tmp_path / "out"
    file.write_text(json.dumps({"images": [image], "categories": classes}))
    command("predict", photos, "--dataset", file, "--model", run, "--out", out, "--no-overlays")
    (entry,) = results(out)["annotations"]
    assert (entry["image_id"], entry["file_name"]) == (581918, "2.png")
    assert {segment["category_id"] for segment in entry["segments_info"]} == expected
    in_png = set(np.asarray(Image.open(out / "panoptic/2.png"))[..., 0].ravel()) - {0}
    assert in_png == {segment["id"] for segment in entry["segments_info"]}
    assert not (out / "overlays").exists()


def test_a_dataset_with_none_of_the_models_classes_is_refused(run, photos, labels, tmp_path):
    edit_json(labels, lambda content: [c.update(name=f"x{c['id']}") for c in content["categories"]])
    message = failure("predict", photos, "--dataset", labels, "--model", run, "--out", tmp_path)
    assert "none of the model's classes" in message


def write_video(path, photo, length):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 10, (96, 64))
    for shift in range(length):
        writer.write(np.roll(cv2.imread(str(photo)), shift, axis=1))
    writer.release()


def test_a_video_gives_tracked_frames_and_an_overlay_video(run, photos, tmp_path):
    clip, out = tmp_path / "clip.avi", tmp_path / "out"
    for length in (5, 3):  # The second, shorter video replaces all of the first.
        write_video(clip, photos / "1.jpg", length)
        command("predict", clip, "--model", run, "--out", out)
        content = results(out)
        assert [image["frame"] for image in content["images"]] == list(range(length))
        assert len(list((out / "panoptic/clip.avi").iterdir())) == length
        tracks = {(segment["id"], segment["category_id"]) for segment in segments_of(content)}
        assert {(3, 7), (4, 9)} < tracks  # Stuff is numbered by its class.
        assert len(tracks) == 4
        overlay = cv2.VideoCapture(str(out / "overlays/clip.avi.mp4"))
        assert (overlay.get(cv2.CAP_PROP_FRAME_COUNT), overlay.get(cv2.CAP_PROP_FPS)) == (
            length,
            10,
        )


def test_a_damaged_video_is_named_and_the_rest_are_written(run, photos, tmp_path):
    (photos / "clip.mp4").write_bytes(bytes(5000))
    assert "clip.mp4" in failure("predict", photos, "--model", run, "--out", tmp_path / "out")
    assert predicted_names(tmp_path / "out") == ["1.jpg", "2.jpg"]


def test_amodal_fields_agree_with_the_maps(run, photos, tmp_path):
    command("predict", photos / "1.jpg", "--model", run, "--out", tmp_path, "--amodal")
    ids = np.asarray(Image.open(tmp_path / "panoptic/1.png"))[..., 0]
    segments = {segment["category_id"]: segment for segment in segments_of(results(tmp_path))}
    assert "amodal_mask" not in segments[7]
    for thing in (segments[20], segments[30]):
        whole = coco_mask.decode(thing["amodal_mask"])
        assert whole[ids == thing["id"]].all()
        assert thing["visible_fraction"] == pytest.approx(thing["area"] / whole.sum(), abs=1e-3)
        assert all(whole[ids == other].any() for other in thing["hidden_by"])
