import pytest
import torch


@pytest.fixture(params=["numpy", "torch", "cuda"])
def merging_device(request, monkeypatch):
    """The mergers' three ways: NumPy's, a GPU's, and a GPU's on the CPU's tensors."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if request.param == "torch":
        monkeypatch.setattr("panoptic_comp.fusion.canvas.is_on_gpu", torch.is_tensor)
    return "cuda" if request.param == "cuda" else "cpu"
