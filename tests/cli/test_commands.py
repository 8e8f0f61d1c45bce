import json
import shutil

import numpy as np
import pytest
from PIL import Image

from panoptic_comp.cli import main
from tests.helpers import TINY, as_arguments, tiny_overrides


def command(*arguments):
    main(as_arguments(arguments))


def failure(*arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    message = stop.value.code
    assert "Traceback" not in message
    assert len(message.splitlines()) <= 4
    return message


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


@pytest.mark.parametrize(
    ("flags", "overrides", "cause"),
    [
        ([], ["SOLVER.MAX_ITRE", 3], "SOLVER.MAX_ITRE"),
        ([], ["PANOPTIC_COMP.DATA.TEST.LABELS", "lost.json"], "lost.json does not exist"),
        ([], ["MODEL.WEIGHTS", "lost.pth"], "lost.pth does not exist"),
        ([], ["PANOPTIC_COMP.BASELINE.LENGTH", 0.0], "trained FPN"),
        (["--num-gpus", 64], [], "64 GPU"),
        (["--eval-only"], [], "MODEL.WEIGHTS is empty"),
    ],
)
def test_a_mistake_in_training_gets_a_short_message(labels, tmp_path, flags, overrides, cause):
    settings = tiny_overrides(labels, tmp_path / "run", *overrides)
    assert cause in failure("train", "--config-file", "cpu/demo.yaml", *flags, *settings)


def test_a_fault_found_by_a_loader_process_gets_a_short_message(labels, tmp_path):
    (labels.parent / "images/1.jpg").write_text("not a photograph")
    settings = tiny_overrides(labels, tmp_path / "run", "DATALOADER.NUM_WORKERS", 1)
    assert "1.jpg" in failure("train", "--config-file", "cpu/demo.yaml", *settings)
    assert "Traceback" not in (tmp_path / "run/log.txt").read_text()


def test_the_demo_runs_twice_and_keeps_what_is_not_its_own(tmp_path, capsys):
    small = ["--opts", *TINY, "PANOPTIC_COMP.DATA.GENERATED_SCENES", (4, 2)]
    command("demo", "--out", tmp_path, *small)
    (tmp_path / "notes.txt").write_text("mine")
    command("demo", "--out", tmp_path, *small)
    assert "on 2 unseen scenes" in capsys.readouterr().out
    assert len(list((tmp_path / "pictures").iterdir())) == 2
    assert (tmp_path / "notes.txt").exists()


def test_the_demo_does_not_replace_another_run(run):
    assert "not written by the demo" in failure("demo", "--out", run)
