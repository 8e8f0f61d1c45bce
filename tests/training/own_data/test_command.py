import json
import re
import shlex
import shutil
import signal

import pytest
import torch

from panoptic_comp import train
from panoptic_comp.data.generated import write_scenes
from panoptic_comp.training.own_data import schedule, scoring
from panoptic_comp.training.own_data.command import fine_tune
from panoptic_comp.training.own_data.trainer import FineTuner
from tests.commands.helpers import command, failure
from tests.helpers import RECOMMENDED

SMALL = [
    *RECOMMENDED,
    *("MODEL.DEVICE", "cpu", "INPUT.MIN_SIZE_TRAIN", (64,), "INPUT.MIN_SIZE_TEST", 64),
    *("PANOPTIC_COMP.TIMM.CNN", "test_resnet", "PANOPTIC_COMP.TIMM.FREEZE", True),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", 128, "TEST.DETECTIONS_PER_IMAGE", 5),
    *("SOLVER.IMS_PER_BATCH", 1),
]
TINY = ["--config-file", "cpu/demo.yaml", *SMALL]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """A YOLO export with one class, of 7 and 4 photographs."""
    folder = tmp_path_factory.mktemp("export")
    for seed, (split, count) in enumerate({"train": 7, "valid": 4}.items()):
        write_scenes(folder / "scenes", split, count, seed)
        shutil.move(folder / f"scenes/{split}_images", folder / "yolo" / split / "images")
        (folder / "yolo" / split / "labels").mkdir()
        for photo in (folder / "yolo" / split / "images").iterdir():
            path = photo.parent.with_name("labels") / f"{photo.stem}.txt"
            path.write_text("0 0.2 0.2 0.8 0.2 0.8 0.8 0.2 0.8\n")
    (folder / "yolo/data.yaml").write_text("train: train/images\nval: valid/images\nnames: [pig]")
    (folder / "train_only.yml").write_text("train: yolo/train/images\nnames: [pig]")
    return folder / "yolo"


@pytest.fixture(autouse=True)
def completion_seconds(monkeypatch):
    """The completion model has its own tests."""
    given = []
    monkeypatch.setattr(
        "panoptic_comp.training.own_data.trainer.adapt", lambda *args: given.append(args[2])
    )
    return given


def test_one_command_trains_calibrates_scores_and_says_how_to_predict(export, tmp_path, capsys):
    run = tmp_path / "my run"
    command("train", "--data", export / "data.yaml", "--out", run, *TINY, "SOLVER.MAX_ITER", 3)
    *_, score, predict = capsys.readouterr().out.splitlines()
    results = json.loads((run / "results.json").read_text())
    assert results["PQ"] != results["PQ_th"]
    assert re.match(rf"Thing PQ {results['PQ_th']:.1f}, with \d of 4 things found, on 4 ", score)
    assert json.loads((run / "calibration.json").read_text())["images"] == 4
    assert "pig" in (run / "report.html").read_text()
    command(*shlex.split(predict.partition("panoptic-comp ")[2]))
    assert len(json.loads((run / "predictions/panoptic.json").read_text())["images"]) == 4
    assert "already holds a run" in failure("train", "--data", export, "--out", run, *TINY)
    other = failure("train", "--data", export.parent / "train_only.yml", "--out", run, "--resume")
    assert "choose another --out" in other


def test_no_image_is_scored_with_a_calibration_that_saw_it(export, tmp_path, monkeypatch, device):
    fit, scored = scoring._fitted_merger, []

    def watched(cfg, predicted):
        def merge(evidence):
            scored.append(any(evidence is seen for _, seen in predicted))
            return merger(evidence)

        merger = fit(cfg, predicted)
        return merge

    monkeypatch.setattr(scoring, "_fitted_merger", watched)
    overrides = [*SMALL, "SOLVER.MAX_ITER", 6, "MODEL.DEVICE", device]
    fine_tune(export, tmp_path, config="cpu/demo.yaml", overrides=overrides)
    assert scored == [False] * 4


def test_a_stopped_run_resumes_with_the_time_that_is_left(
    export, tmp_path, monkeypatch, completion_seconds, request
):
    """On a clock by which a step takes 5 s, and the end of the run 10 s."""
    rates, take_step = [], FineTuner.run_step
    # A shell starts its background jobs with SIGINT ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))

    def step(trainer):
        rates.append(trainer.scheduler.optimizer.param_groups[0]["lr"])
        take_step(trainer)
        if len(rates) == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(FineTuner, "run_step", step)
    monkeypatch.setattr(schedule, "monotonic", lambda: 1 + 5.0 * len(rates))
    monkeypatch.setattr("panoptic_comp.training.own_data.trainer.estimate_seconds", lambda *_: 10)
    options = {"config": "cpu/demo.yaml", "overrides": SMALL, "started": 1}
    with pytest.raises(KeyboardInterrupt):
        fine_tune(export.parent / "train_only.yml", tmp_path, minutes=1, **options)
    held_out = (tmp_path / "split/val.txt").read_text().split()
    assert len(held_out) == 1
    assert held_out[0] not in (tmp_path / "split/train.txt").read_text().split()

    train(tmp_path, resume=True)
    assert len(rates) == 10
    assert rates[2:] == sorted(rates[2:], reverse=True)
    assert rates[-1] < 0.1 * max(rates)
    assert completion_seconds == [pytest.approx(3)]
    assert torch.load(tmp_path / "model_final.pth")["iteration"] == 9

    assert fine_tune(None, tmp_path, resume=True, started=51).results["images"] == 1
    assert len(rates) == 10
    fine_tune(None, tmp_path, minutes=1.5, resume=True, started=51)
    assert len(rates) == 16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--minutes", 0], "above 0"),
        (["--minutes", 1, "SOLVER.MAX_ITER", 5], "only one of it and --minutes"),
        (["--num-gpus", 2], "one GPU"),
        (["--resume"], "no run to resume"),
        (["--data", "lost.yaml"], "lost.yaml"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_no_folder(export, tmp_path, arguments, cause):
    assert cause in failure("train", "--data", export, "--out", tmp_path / "run", *arguments)
    assert not (tmp_path / "run").exists()


def test_a_list_of_the_users_own_is_not_overwritten(export, tmp_path):
    (tmp_path / "split").mkdir()
    (tmp_path / "split/val.txt").write_text("mine")
    assert "would overwrite your" in failure("train", "--data", export, "--out", tmp_path)
    assert (tmp_path / "split/val.txt").read_text() == "mine"
