import json
import shutil

import cv2
import pytest
from detectron2.engine import DefaultPredictor
from PIL import Image

from panoptic_comp import load_config
from panoptic_comp.data.labels import Source
from panoptic_comp.training.stages import evaluate_only
from tests.commands.helpers import command, failure
from tests.helpers import STREET, edit_json, evaluate_files, write_dataset
from tests.overlaps import rle, write_overlaps


@pytest.fixture
def folder(tmp_path):
    return write_overlaps(tmp_path / "fit", 20).parent


def calibrate(folder, *more):
    out = folder / "calibration.json"
    command(
        "calibrate",
        folder / "labels.json",
        "--results",
        folder / "results.json",
        "--out",
        out,
        *more,
    )
    return json.loads(out.read_text())


def thing_quality(folder, *more):
    labels = folder / "labels.json"
    command("fuse", folder / "results.json", "--dataset", labels, "--out", folder / "out", *more)
    return evaluate_files(Source(labels), folder / "out/panoptic.json")["PQ_th"]


@pytest.mark.parametrize("has_instances", [False, True])
def test_it_beats_size_where_the_larger_class_is_in_front(folder, tmp_path, has_instances):
    file = calibrate(folder, *["--instances", folder / "instances.json"] * has_instances)
    assert file["classes"]["car"]["in_front_of"] == {"person": 20}
    assert Image.open(folder / "calibration.png").width > 1000
    unseen = write_overlaps(tmp_path / "unseen", 5, seed=1).parent
    assert thing_quality(unseen, "--order", "size") < 80
    assert thing_quality(unseen, "--calibration", folder / "calibration.json") == 100


def test_a_step_that_does_not_help_is_left_out(folder, capsys):
    file = calibrate(folder)
    kept = [trial["step"].split()[0] for trial in file["held_out"] if trial["kept"]]
    assert kept == ["start:", "order"]
    assert "score_threshold" not in file["classes"]["car"]
    assert "left out" in capsys.readouterr().out


def test_each_class_gets_the_threshold_that_parts_its_true_things_from_its_false(tmp_path):
    def rescore(results):
        for result in results[:]:
            true, false = (0.3, 0.15) if result["category_id"] == 20 else (0.9, 0.4)
            result["score"] = true
            corner = 0 if result["category_id"] == 20 else 90
            results.append(
                {**result, "score": false, "segmentation": rle(corner, 0, corner + 6, 4)}
            )

    folder = write_overlaps(tmp_path, 100).parent
    edit_json(folder / "results.json", rescore)
    classes = calibrate(folder)["classes"]
    assert 0.15 < classes["person"]["score_threshold"] <= 0.3
    assert 0.4 < classes["car"]["score_threshold"] <= 0.9


def test_without_pairs_it_says_why(folder, capsys):
    edit_json(folder / "results.json", lambda results: [results.pop(i) for i in range(20)])
    assert calibrate(folder)["size_weight"] is None
    assert "--instances" in capsys.readouterr().out


def test_only_an_earlier_calibration_is_replaced(folder):
    assert calibrate(folder) == calibrate(folder)
    labels, before = folder / "labels.json", (folder / "labels.json").read_text()
    message = failure("calibrate", labels, "--results", folder / "results.json", "--out", labels)
    assert "another --out" in message
    assert labels.read_text() == before


@pytest.mark.parametrize("has_list", [True, False], ids=["new run", "released run"])
def test_training_images_are_left_out_under_any_name(run, tmp_path, capsys, has_list):
    run = shutil.copytree(run, tmp_path / "run")
    if not has_list:
        (run / "training_images.json").unlink()

    def arguments(count):
        labels = write_dataset(tmp_path / str(count), [STREET] * count)  # Two are the run's.
        (labels.parent / "images/1.jpg").rename(labels.parent / "images/copy.jpg")
        edit_json(labels, lambda content: content["images"][0].update(file_name="copy.jpg"))
        return "calibrate", labels, "--images", labels.parent / "images", "--model", run

    assert "trained on 2 of the 2 images" in failure(*arguments(2))
    command(*arguments(5))
    assert "left out" in capsys.readouterr().out
    file = load_config(run).PANOPTIC_COMP.FUSION.CALIBRATION
    assert file == str(run / "calibration.json")
    assert json.loads((run / "calibration.json").read_text())["images"] == 3


def test_a_models_calibration_reaches_every_way_of_predicting(run, tmp_path):
    data, file = run.parent / "data", tmp_path / "calibration.json"
    labels = write_dataset(tmp_path / "some unseen", [STREET] * 4)
    command(
        "calibrate", labels, "--images", labels.parent / "images", "--model", run, "--out", file
    )
    assert "panoptic head" in json.loads(file.read_text())["held_out"][-1]["step"]

    def forbid_cars(content):
        content.update(keep_panoptic_head=False, score_threshold=0.5, erase_below=0)
        content["classes"] = {"car": {"score_threshold": 1}}

    edit_json(file, forbid_cars)
    key = ["PANOPTIC_COMP.FUSION.CALIBRATION", file]
    (results,) = evaluate_only(run, [*key, "OUTPUT_DIR", tmp_path / "eval"]).values()
    assert [results["per_class"][id_]["TP"] for id_ in ("20", "30")] == [2, 0]
    command("predict", data / "images", "--model", run, "--out", tmp_path / "out", "--opts", *key)
    scored = evaluate_files(Source(data / "labels.json"), tmp_path / "out/panoptic.json")
    assert scored["per_class"] == results["per_class"]
    outputs = DefaultPredictor(load_config(run, key))(cv2.imread(str(data / "images/1.jpg")))
    assert [s["category_id"] for s in outputs["panoptic_seg"][1] if s["isthing"]] == [0]
