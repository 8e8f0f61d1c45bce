import pytest

from tests.commands.helpers import command, failure
from tests.helpers import TINY, tiny_overrides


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


def test_a_fault_found_by_a_loader_process_gets_a_short_message(labels, tmp_path, monkeypatch):
    (labels.parent / "images/1.jpg").write_text("not a photograph")
    monkeypatch.setattr("panoptic_comp.training.stages.check_cheaply", lambda *_: None)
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
    assert "Thesis against UPSNet baseline" in (tmp_path / "report.html").read_text()


def test_the_demo_does_not_replace_another_run(run):
    assert "not written by the demo" in failure("demo", "--out", run)
