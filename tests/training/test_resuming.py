"""A run's solver settings, its checkpoints, and what ends it early."""

import errno
import json
import shutil
import time

import pytest
import torch
from detectron2.engine import HookBase

from panoptic_comp import UserError, load_config, train
from panoptic_comp.runs.configs import PACKAGED_CONFIGS, read_config, save_config
from panoptic_comp.runs.folder import last_checkpoint
from panoptic_comp.training import stages
from panoptic_comp.training.trainer import Trainer
from tests.commands.helpers import command, failure
from tests.helpers import STOCK, data_overrides, tiny_overrides, write_dataset

EVERY_STEP = ["SOLVER.CHECKPOINT_PERIOD", 1]


def quick(labels, out, *more):
    """One stage, and no evaluation."""
    no_test = data_overrides(labels, ["TEST"])
    no_test[1::2] = [""] * len(no_test[1::2])
    return tiny_overrides(labels, out, *STOCK, *no_test, *more)


def checkpoints(run):
    return sorted(path.stem.removeprefix("model_") for path in run.glob("model_*.pth"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    steady = ["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR", *EVERY_STEP]
    train("cpu/demo.yaml", quick(write_dataset(folder), folder / "run", *steady))
    return folder / "run"


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_new_solver_settings_are_used_from_the_first_resumed_step(out):
    new = ["SOLVER.MAX_ITER", 3, "SOLVER.BASE_LR", "1e-5", "SOLVER.WEIGHT_DECAY", "0.5"]
    command("train", "--config-file", out, *new, "--resume")
    assert json.loads((out / "metrics.json").read_text().splitlines()[-1])["lr"] == 1e-5
    optimizer = torch.load(out / "model_final.pth")["trainer"]["stepper"]["optimizer"]
    assert {group["weight_decay"] for group in optimizer["param_groups"]} == {0, 0.5}
    assert {int(state["step"]) for state in optimizer["state"].values()} == {3}
    assert read_config(out).SOLVER.BASE_LR == 1e-5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (["PANOPTIC_COMP.OPTIMIZER", "SGD"], "cannot change"),
        (["SOLVER.BIAS_LR_FACTOR", 2], "BIAS_LR_FACTOR"),
        (["SOLVER.MOMENTUM", 0.5], "MOMENTUM has no effect"),
        (["SOLVER.LR_SCHEDULER_NAME", "Cosine"], "Unknown LR scheduler"),
        (["SOLVER.BASE_LR", 0.1, "SOLVER.MAX_ITER", 2], "has done 2 steps"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused_and_not_written(out, change, cause):
    before = (out / "config.yaml").read_text()
    with pytest.raises(UserError, match=cause):
        train(out, ["SOLVER.MAX_ITER", 3, *change], resume=True)
    assert (out / "config.yaml").read_text() == before


def test_nothing_to_resume_is_an_error(labels, tmp_path):
    with pytest.raises(UserError, match="no run to resume"):
        train("cpu/demo.yaml", quick(labels, tmp_path / "mistyped"), resume=True)


def test_a_run_keeps_its_own_model_when_resumed_by_a_packaged_config(out):
    train("cpu/demo.yaml", [*STOCK, "OUTPUT_DIR", out, "SOLVER.MAX_ITER", 3], resume=True)
    assert read_config(out).PANOPTIC_COMP.TIMM.CNN == "test_resnet"


def test_only_the_runs_own_older_checkpoints_are_deleted(out):
    (out / "model_0000900.pth").write_text("from the release, or the user's")
    train(out, ["SOLVER.MAX_ITER", 6], resume=True)
    assert checkpoints(out) == ["0000002", "0000003", "0000004", "0000900", "final"]


def test_the_clock_saves_too_and_a_hook_can_finish_the_run(labels, tmp_path, monkeypatch):
    class Clock(HookBase):
        def after_step(self):
            if self.trainer.iter == 1:
                now = time.monotonic
                monkeypatch.setattr(time, "monotonic", lambda: now() + 301)
            if self.trainer.iter == 3:
                self.trainer.finish_early()

    class Hooked(Trainer):
        def build_hooks(self):
            return [*super().build_hooks(), Clock()]

    out = tmp_path / "run"
    train("cpu/demo.yaml", quick(labels, out, "SOLVER.MAX_ITER", 99), trainer_class=Hooked)
    assert checkpoints(out) == ["0000001", "final"]
    assert torch.load(out / "model_final.pth")["iteration"] == 3


def test_further_training_sets_the_calibration_aside(out):
    shutil.copy(PACKAGED_CONFIGS.parent / "panoptic_comp/starter/calibration.json", out)
    train(out, ["SOLVER.MAX_ITER", 3], resume=True)
    assert not load_config(out).PANOPTIC_COMP.FUSION.CALIBRATION
    assert (out / "calibration_old_1.json").exists()


def test_a_diverged_run_says_so_and_resumes_with_a_lower_rate(out):
    resume = ["train", "--config-file", out, "--resume"]
    command(*resume, "SOLVER.MAX_ITER", 4)
    assert "Lower SOLVER.BASE_LR" in failure(*resume, "SOLVER.MAX_ITER", 9, "SOLVER.BASE_LR", 1e30)
    command(*resume, "SOLVER.MAX_ITER", 6, "SOLVER.BASE_LR", 0.001)
    assert all(
        v.float().abs().max() < 1e6 for v in torch.load(last_checkpoint(out))["model"].values()
    )


def test_a_full_disk_ends_in_one_line_and_keeps_the_last_checkpoint(out, monkeypatch):
    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fill)
    message = failure("train", "--config-file", out, "--resume", "SOLVER.MAX_ITER", 9)
    assert "disk is full" in message and "--resume" in message and "\n" not in message
    assert torch.load(last_checkpoint(out))["iteration"] == 1
    assert not list(out.glob(".*"))


def solver_on(gpus, monkeypatch, name, *overrides, resume=False):
    monkeypatch.setattr(stages.comm, "get_world_size", lambda: gpus)
    cfg = stages.training_config(name, overrides, resume)
    return cfg, (cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.BASE_LR, cfg.SOLVER.MAX_ITER)


@pytest.mark.parametrize(
    ("name", "gpus", "overrides", "expected"),
    [
        ("coco/upsnet_R50.yaml", 8, [], (16, 0.02, 90_000)),
        ("coco/thesis_R50.yaml", 1, [], (2, 0.0025, 720_000)),
        ("cityscapes/thesis_R50.yaml", 8, [], (8, 0.01, 24_000)),
        ("cityscapes/recommended_R50.yaml", 4, [], (8, 0.00005, 24_000)),
        ("htc/htc_X101_multiscale.yaml", 2, ["SOLVER.MAX_ITER", 100], (4, 0.005, 100)),
        ("coco/upsnet_R50.yaml", 1, ["SOLVER.IMS_PER_BATCH", 16], (16, 0.02, 90_000)),
        ("coco/upsnet_R50.yaml", 2, ["SOLVER.REFERENCE_WORLD_SIZE", 0], (16, 0.02, 90_000)),
    ],
)
def test_the_schedule_scales_with_the_gpus(monkeypatch, tmp_path, name, gpus, overrides, expected):
    assert solver_on(gpus, monkeypatch, name, *overrides, "OUTPUT_DIR", tmp_path)[1] == expected


def test_a_run_resumed_on_other_gpus_keeps_its_schedule(monkeypatch, tmp_path):
    command = "coco/upsnet_R50.yaml", "OUTPUT_DIR", tmp_path
    save_config(solver_on(4, monkeypatch, *command)[0])
    for again in command, (tmp_path,):
        assert solver_on(2, monkeypatch, *again, resume=True)[1] == (8, 0.01, 180_000)
