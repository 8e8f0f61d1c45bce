import os
from pathlib import Path

import pytest
import torch
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage

from panoptic_comp import train
from panoptic_comp.ops import backends
from tests.helpers import tiny_overrides, write_dataset


@pytest.fixture(autouse=True)
def seeded():
    seed_all_rng(0)


@pytest.fixture
def events():
    """Detectron2's heads log to this while they train."""
    with EventStorage() as storage:
        yield storage


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def kernel_device(monkeypatch):
    """Where the Triton kernels run: on a GPU, or else in Triton's interpreter."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr(backends, "suits_triton", lambda x: x.dtype != torch.float64)
    return "cpu"


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PANOPTIC_COMP_TEST_DATA")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("needs PANOPTIC_COMP_TEST_DATA")
    return Path(folder).resolve()


@pytest.fixture
def labels(tmp_path):
    return write_dataset(tmp_path / "data")


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A thesis model that has learnt its two images by heart. Tests must not change the folder."""
    folder = tmp_path_factory.mktemp("trained")
    steps = ["SOLVER.MAX_ITER", 140, "PANOPTIC_COMP.BASELINE.LENGTH", 0.5]
    steps += ["SOLVER.WARMUP_ITERS", 5, "INPUT.RANDOM_FLIP", "none"]
    train("cpu/demo.yaml", tiny_overrides(write_dataset(folder / "data"), folder / "run", *steps))
    return folder / "run"
