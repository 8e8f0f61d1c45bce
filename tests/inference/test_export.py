import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from PIL import Image

from panoptic_comp import Calibration, Predictor, UserError, load_config
from panoptic_comp.data.labels import Source
from panoptic_comp.inference.export import export_model
from panoptic_comp.inference.onnx_model import OnnxModel, _input_size
from tests.commands.helpers import command, failure
from tests.helpers import REPO, evaluate_files, snippets, tiny_config
from tests.modeling.helpers import MODELS, model_and_batch

FP32 = ["PANOPTIC_COMP.TEST_PRECISION", "fp32"]
# Python takes a module that is None here for one that is not installed.
WITHOUT_TORCH = """
import sys
absent = "torch torchvision detectron2 fvcore timm onnx sklearn yaml safetensors"
sys.modules.update(dict.fromkeys([*absent.split(), "jinja2", "tabulate"]))
"""


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    """The manual's files, after its first command. The run's calibration leaves out the cars."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(run, folder / "output/mine")
    shutil.copytree(run.parent / "data/images", folder / "photos")
    shutil.copy(folder / "photos/1.jpg", folder / "photo.jpg")
    calibration = Calibration(["person", "car"], class_thresholds={"car": 1.0})
    (folder / "output/mine/calibration.json").write_text(json.dumps(calibration.to_json()))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        command(*shlex.split(snippets("export.md", "sh")[0].splitlines()[0])[1:])
    return folder


def test_the_manual_works_without_torch_or_detectron2(folder):
    predict = shlex.split(snippets("export.md", "sh")[0].splitlines()[1])[1:]
    lines = [WITHOUT_TORCH, *snippets("export.md", "python")]
    lines += ["from panoptic_comp.commands import main", f"main({predict})"]
    environment = {**os.environ, "PYTHONPATH": str(REPO)}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(lines)], cwd=folder, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert b"(64, 96) {'person': 1}" in done.stdout
    assert "hidden_by" in (folder / "out/panoptic.json").read_text()


def test_it_scores_as_torch_does(folder, run, tmp_path):
    scores = []
    for model in ("output/mine", "mine.onnx"):
        options = "--model", folder / model, "--score-threshold", 0.5, "--out", tmp_path / model
        command("predict", folder / "photos", *options)
        results = evaluate_files(
            Source(run.parent / "data/labels.json"), tmp_path / model / "panoptic.json"
        )
        scores.append(results["PQ"])
    assert scores[0] > 50
    assert scores[1] == pytest.approx(scores[0], abs=0.3)


@pytest.mark.parametrize("size", [(96, 64), (301, 187), (50, 140), (3, 3)])
def test_it_gives_torchs_scene_at_any_size(folder, size):
    photo = Image.open(folder / "photo.jpg").resize(size)
    expected = Predictor(folder / "output/mine", device="cpu", overrides=FP32)(photo)
    actual = Predictor(folder / "mine.onnx")(photo)
    assert np.array_equal(actual.ids, expected.ids)
    for ours, theirs in zip(actual.segments, expected.segments, strict=True):
        assert (ours.name, ours.hidden_by) == (theirs.name, theirs.hidden_by)
        assert ours.visible_fraction == pytest.approx(theirs.visible_fraction, abs=0.01)


@pytest.mark.parametrize("name", ["upsnet", "refined", "htc"])
def test_every_model_gives_torchs_evidence(labels, tmp_path, name):
    model, batch = model_and_batch(labels, *MODELS[name])
    for key, parameter in model.named_parameters():
        if key.endswith("offset.bias"):
            parameter.data.normal_()
    torch.save({"model": model.state_dict()}, weights := tmp_path / "model.pth")
    cfg = tiny_config(labels, *MODELS[name], *FP32, "MODEL.WEIGHTS", str(weights))
    export_model(cfg, tmp_path / "model.onnx")

    image = torch.cat([inputs["image"] for inputs in batch], 2)[:, :, :150]
    photo = image.permute(1, 2, 0).numpy()[..., :: -1 if cfg.INPUT.FORMAT == "BGR" else 1]
    expected = model.eval().evidence([{"image": image}])[0]
    actual = OnnxModel(tmp_path / "model.onnx").evidence(photo)
    assert len(expected.scores)
    torch.testing.assert_close(
        *({k: as_tensors(v) for k, v in vars(one).items()} for one in (actual, expected)),
        atol=1e-3,
        rtol=1e-3,
    )


def as_tensors(value):
    if isinstance(value, dict):
        return {key: as_tensors(part) for key, part in value.items()}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def test_torch_export_finds_only_fixed_shapes(labels):
    model, batch = model_and_batch(labels, *MODELS["recommended"])
    with torch.no_grad():
        program = torch.export.export(model.eval().network(), model.to_batch(batch))
    assert not program.range_constraints
    (output,) = program.graph.find_nodes(op="output")
    assert (2, 10, 28, 28) in [node.meta["val"].shape for node in output.args[0]]


def test_photographs_are_resized_as_detectron2_does():
    for height, width in np.random.default_rng(0).integers(20, 5000, (3000, 2)).tolist():
        expected = ResizeShortestEdge.get_output_shape(height, width, 800, 1333)
        assert _input_size(height, width, 800, 1333) == expected


def test_the_file_names_no_path_of_the_machine(folder):
    content = (folder / "mine.onnx").read_bytes()
    assert not any(str(path).encode() in content for path in (REPO, folder, sys.prefix))


def test_mistakes_get_short_messages(folder, run, tmp_path):
    theirs = tmp_path / "theirs.onnx"
    theirs.write_bytes((folder / "mine.onnx").read_bytes()[:1000])
    assert "not written by export" in failure("export", run, "--out", theirs)
    assert theirs.stat().st_size == 1000
    assert "Name an .onnx file" in failure("export", run, "--out", tmp_path / "model.pt")
    with pytest.raises(UserError, match="not a whole ONNX model"):
        Predictor(theirs)
    with pytest.raises(UserError, match="export with --score-threshold"):
        Predictor(folder / "mine.onnx", score_threshold=0.001)
    with pytest.raises(UserError, match="not exported"):
        export_model(load_config(run, ["TEST.AUG.ENABLED", True]), tmp_path / "a.onnx")
