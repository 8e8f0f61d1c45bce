"""Real processes, real signals."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import torch

from panoptic_comp import UserError, train
from panoptic_comp.runs.folder import last_checkpoint
from panoptic_comp.training.trainer import Trainer
from tests.helpers import REPO, STOCK, as_arguments, tiny_overrides

# Dies as `kill -9` would, when the checkpoint of the third step is half written.
KILLED_IN_A_SAVE = """
import os, signal, sys, torch
from panoptic_comp.commands import main

save = torch.save

def save_half(content, file):
    save(content, file)
    if content["iteration"] == 2:
        file.truncate(1000)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save_half
main(["train", *sys.argv[1:]])
"""
KILLED_IN_THE_FIT = """
import os, signal, sys
from panoptic_comp.commands import main
from panoptic_comp.modeling.roi_heads.mixture import Mixture

Mixture.fit = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
main(["train", "--config-file", "cpu/demo.yaml", *sys.argv[1:]])
"""


# The second process gets SIGTERM in its third step, and the first one's storage is slow.
STOPPED_WITH_SLOW_STORAGE = """
import os, signal, sys, time, torch
from panoptic_comp.commands import main
from panoptic_comp.training.trainer import Trainer

def before_step(trainer):
    if trainer.iter == 2 and os.environ["RANK"] == "1":
        signal.raise_signal(signal.SIGTERM)

save = torch.save
torch.save = lambda *arguments: (time.sleep(4), save(*arguments))
Trainer.before_step = before_step
try:
    main(["train", "--config-file", "cpu/demo.yaml", *sys.argv[1:]])
finally:
    os._exit(int(torch.distributed.is_initialized()))
"""


def flags(labels, out, run, *more):
    start = ("MODEL.WEIGHTS", run / "baseline/model_final.pth")
    return as_arguments(
        ["--config-file", "cpu/demo.yaml", *tiny_overrides(labels, out, *start, *more)]
    )


def resume(out, steps):
    return train(out, ["SOLVER.MAX_ITER", steps, "MODEL.DEVICE", "cpu"], resume=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_to_all_processes_saves_the_step_in_hand(labels, run, tmp_path, number):
    out = tmp_path / "run"
    endless = flags(labels, out, run, "SOLVER.MAX_ITER", 10**5, "DATALOADER.NUM_WORKERS", 1)
    terminal, output = os.openpty()
    os.set_blocking(terminal, False)
    process = subprocess.Popen(
        [sys.executable, REPO / "train_net.py", *endless],
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # as in a terminal
    )
    try:
        deadline, log = time.monotonic() + 120, out / "log.txt"
        while not (log.exists() and "iter: 19" in log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
            with suppress(BlockingIOError):
                os.read(terminal, 1 << 20)
        os.close(terminal)  # From now on, printing fails.
        os.killpg(process.pid, number)
        assert process.wait(60) in (128 + number, -number)
    finally:
        process.kill()
        os.close(output)
    done = torch.load(last_checkpoint(out), weights_only=True)["iteration"] + 1
    assert done >= 20
    assert "Traceback" not in log.read_text()
    optimizer = resume(out, done + 2).optimizer
    assert {int(state["step"]) for state in optimizer.state.values()} == {done + 2}


def test_the_other_processes_wait_for_the_save_and_close_their_group(labels, tmp_path):
    out = tmp_path / "run"
    arguments = as_arguments(tiny_overrides(labels, out, *STOCK, "SOLVER.MAX_ITER", 50))
    with socket.create_server(("127.0.0.1", 0)) as free:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    group |= {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    first, second = (
        subprocess.Popen(
            [sys.executable, "-c", STOPPED_WITH_SLOW_STORAGE, *arguments],
            cwd=REPO,
            env={**os.environ, **group, "RANK": rank, "OMP_NUM_THREADS": "1"},
        )
        for rank in "01"
    )
    try:
        assert second.wait(120) == 0
        assert last_checkpoint(out).name == "model_0000002.pth"
        assert first.wait(60) == 0
    finally:
        first.kill()
        second.kill()


def test_a_kill_during_a_save_leaves_the_checkpoint_before(labels, run, tmp_path):
    out = tmp_path / "run"
    arguments = flags(labels, out, run, "SOLVER.MAX_ITER", 5, "SOLVER.CHECKPOINT_PERIOD", 1)
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_A_SAVE, *arguments], cwd=REPO)
    assert killed.returncode == -signal.SIGKILL
    assert resume(out, 5).start_iter == 2
    assert not list(out.glob(".*"))


def test_a_kill_during_the_fit_keeps_the_baseline(labels, tmp_path):
    out = tmp_path / "run"
    arguments = as_arguments(tiny_overrides(labels, out))
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_FIT, *arguments], cwd=REPO)
    assert killed.returncode == -signal.SIGKILL
    saved = (out / "baseline/model_final.pth").stat().st_mtime_ns
    assert resume(out, 2).network.roi_heads.classifier.mixture.is_fitted
    assert last_checkpoint(out).name == "model_final.pth"
    assert (out / "baseline/model_final.pth").stat().st_mtime_ns == saved


def test_a_file_that_goes_bad_stops_the_run_with_a_save(labels, run, tmp_path, monkeypatch):
    def spoil_after_three_steps(trainer):
        if trainer.iter == 3:
            (labels.parent / "images/1.jpg").write_text("no longer a photograph")

    monkeypatch.setattr(Trainer, "before_step", spoil_after_three_steps)
    start = ["MODEL.WEIGHTS", run / "baseline/model_final.pth", "SOLVER.MAX_ITER", 50]
    with pytest.raises(UserError, match=r"1\.jpg"):
        train("cpu/demo.yaml", tiny_overrides(labels, tmp_path / "run", *start))
    assert last_checkpoint(tmp_path / "run").name == "model_0000003.pth"
