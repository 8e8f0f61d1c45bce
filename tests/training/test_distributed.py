import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from panoptic_comp.data.labels import Source
from panoptic_comp.training.stages import evaluate_only
from tests.helpers import (
    BACKGROUND,
    CLASSES,
    REPO,
    STREET,
    as_arguments,
    evaluate_files,
    flattened,
    tiny_overrides,
    write_dataset,
)


def torchrun(*arguments, nodes=1):
    """Two processes, on one node or on two."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        loopback = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1]]
    command = [sys.executable, "-m", "torch.distributed.run", *loopback]
    command += ["--nnodes", nodes, "--nproc-per-node", 2 // nodes]
    path = os.pathsep.join([str(REPO), os.environ.get("PYTHONPATH", "")])
    interface = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "PYTHONPATH": path, "GLOO_SOCKET_IFNAME": interface}
    environment["OMP_NUM_THREADS"] = "1"

    def run_node(rank):
        line = as_arguments([*command, "--node-rank", rank, *arguments])
        subprocess.run(line, env=environment, check=True, timeout=240)

    with ThreadPoolExecutor(nodes) as pool:
        list(pool.map(run_node, range(nodes)))


def test_two_nodes_end_with_equal_weights_when_one_has_no_things(tmp_path):
    # With two images and one for each process, every step gives one of them no things.
    labels, out = write_dataset(tmp_path, [STREET, BACKGROUND]), tmp_path / "run"
    torchrun(Path(__file__).with_name("distributed_worker.py"), labels, out, nodes=2)
    start = torch.load(out / "model_start.pth")["model"]
    for name in ("ours", "wrapped"):
        first, second = (torch.load(out / f"{name}{rank}.pth") for rank in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        assert first["roi_heads.classifier.mixture.weights"].sum() == pytest.approx(1)
        for key, is_frozen in [("backbone.fpn_output2", True), ("sem_seg_head.classifier", False)]:
            assert first[f"{key}.weight"].equal(start[f"{key}.weight"]) == is_frozen
    results = json.loads((out / "results.json").read_text())
    assert results["TP"] + results["FN"] == len(STREET) + len(BACKGROUND)


def test_two_processes_give_the_scores_of_one(run, tmp_path):
    labels = write_dataset(tmp_path, [STREET, BACKGROUND, STREET[:3]])
    test_set = ["PANOPTIC_COMP.DATA.TEST.LABELS", labels, "MODEL.DEVICE", "cpu"]
    test_set += ["PANOPTIC_COMP.DATA.TEST.IMAGES", tmp_path / "images"]
    flags = ["--config-file", run, "--eval-only"]
    torchrun(REPO / "train_net.py", *flags, *test_set, "OUTPUT_DIR", tmp_path / "two")
    (one,) = evaluate_only(run, [*test_set, "OUTPUT_DIR", tmp_path / "one"]).values()
    two = json.loads((tmp_path / "two/results.json").read_text())
    assert one["TP_th"] > 0
    assert dict(flattened(two)) == pytest.approx(dict(flattened(one)))
    saved = evaluate_files(Source(labels), tmp_path / "two/evaluation/panoptic.json")
    assert saved["per_class"] == two["per_class"]


def test_two_processes_train_on_stuff_alone(tmp_path):
    labels = write_dataset(tmp_path, [BACKGROUND] * 2, CLASSES[:2])
    overrides = as_arguments(tiny_overrides(labels, tmp_path / "run", "SOLVER.MAX_ITER", 3))
    torchrun(REPO / "train_net.py", "--config-file", "cpu/demo.yaml", *overrides)
    assert torch.load(tmp_path / "run/model_final.pth")["iteration"] == 2
