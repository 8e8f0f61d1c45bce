"""What lets every model be batched, replayed as a CUDA graph, and exported."""

import copy
import zlib
from dataclasses import replace

import pytest
import torch
from detectron2.modeling import META_ARCH_REGISTRY

from panoptic_comp import UPSNet
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.ops import backends
from tests.fusion.helpers import random_evidence
from tests.helpers import BACKGROUND, STREET, snippets, write_dataset
from tests.modeling.helpers import MODELS, OperatorCount, model_and_batch

every_model = pytest.mark.parametrize("name", MODELS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CROWDED = [*BACKGROUND, *((n + 3, 20, 12 * n, 9, 12 * n + 14, 50) for n in range(7))]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Turns off the shortcuts that only a CPU takes."""
    monkeypatch.setattr(backends, "is_on_host", lambda _: False)


def assert_same_evidence(actual, expected, tolerance=1e-3):
    assert len(expected.scores)
    actual, expected = (
        one.select(one.boxes.sum(1).add(1e3 * one.classes).argsort()) for one in (actual, expected)
    )
    torch.testing.assert_close(vars(actual), vars(expected), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("name", ["upsnet", "thesis", "recommended", "htc"])
def test_parameters_keep_the_names_shapes_and_order_of_the_first_release(labels, name):
    """Checkpoints need the names, and their optimizer states need the order."""
    released = {
        "upsnet": 536756464,
        "thesis": 4259715100,
        "recommended": 2912833399,
        "htc": 448230992,
    }
    model, _ = model_and_batch(labels, *MODELS[name])
    layout = [(key, tuple(p.shape), p.requires_grad) for key, p in model.named_parameters()]
    layout += sorted((key, tuple(value.shape)) for key, value in model.state_dict().items())
    assert zlib.crc32(repr(layout).encode()) == released[name]


@every_model
@torch.no_grad()
def test_a_gpus_form_reads_no_value_and_gives_the_cpus_outputs(labels, name, request):
    model, batch = model_and_batch(labels, *MODELS[name])
    network, inputs = model.eval().network(), model.to_batch(batch)
    expected = network(*inputs)
    request.getfixturevalue("as_on_a_gpu")
    with OperatorCount() as alone:
        network(*model.to_batch(batch[:1]))
    with OperatorCount() as together:
        actual = network(*inputs)
    assert together.host_reads == 0
    assert together.operators.total() < alone.operators.total() + 20  # copies that 1 row spares
    assert actual["scores"].shape == (2, 10)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_missing_detections_are_padding_with_score_zero(labels):
    model, batch = model_and_batch(labels, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.999)
    outputs = model.eval().network()(*model.to_batch(batch))
    assert outputs["mask_logits"].shape == (2, 10, 28, 28)
    assert not outputs["scores"].any()
    assert len(model(batch)[0]["instances"]) == 0


@every_model
def test_training_does_no_more_for_more_things_and_only_copies_for_more_images(
    tmp_path, as_on_a_gpu, name
):
    model, (few, many) = model_and_batch(write_dataset(tmp_path, [STREET, CROWDED]), *MODELS[name])
    counts = []
    for batch in ([few] * 2, [few] * 2, [many] * 2, [many] * 4):
        with OperatorCount() as count:
            model(batch)
        counts.append(count)
    _, usual, crowded, larger = counts  # the first step fills caches
    assert usual.host_reads == crowded.host_reads == larger.host_reads
    assert crowded.operators == usual.operators
    assert set(larger.operators - crowded.operators) == {"copy_"}


@pytest.mark.parametrize(
    "merger", [PanopticHead(3, 0.3, 0.9), GreedyMerge([0.3] * 3, erase_below=0.5)]
)
def test_a_gpus_merge_does_no_more_for_more_detections(monkeypatch, merger):
    monkeypatch.setattr("panoptic_comp.fusion.canvas.is_on_gpu", torch.is_tensor)
    counts = []
    for evidence in (random_evidence(10, 7), random_evidence(100, 7)):
        with OperatorCount() as count:
            merger(evidence)
        counts.append(count)
    assert counts[0].operators == counts[1].operators
    assert 0 < counts[1].host_reads <= 2


@every_model
def test_an_image_gives_the_same_evidence_alone_and_in_any_batch(labels, name):
    model, batch = model_and_batch(labels, *MODELS[name])
    wide, other = (inputs["image"] for inputs in batch)
    images = [{"image": x} for x in (wide[:, :50, :90], other.transpose(1, 2), other, wide[:, :30])]
    for inputs, together in zip(images, model.eval().evidence(images), strict=True):
        assert_same_evidence(together, model.evidence([inputs])[0])


def test_a_registered_subclass_keeps_its_semantic_head(labels):
    META_ARCH_REGISTRY.register(type("MyPanopticModel", (UPSNet,), {}))
    model, batch = model_and_batch(labels, "MODEL.META_ARCHITECTURE", "MyPanopticModel")
    assert "loss_panoptic" in model(batch)
    assert model.eval()(batch)[0]["sem_seg"].shape == (4, 64, 96)


def test_the_manuals_mask_head_changes_the_scores(labels):
    exec(snippets("architecture.md", "python")[0], {})
    scores = []
    for name in ("SubjectAttentionMaskHead", "CautiousMaskHead"):
        model, batch = model_and_batch(labels, "MODEL.ROI_MASK_HEAD.NAME", name)
        scores.append(model.eval().evidence(batch)[0].scores)
    assert len(scores[0]) and (scores[1] < scores[0]).all()


def test_without_postprocessing_it_gives_what_panoptic_fpn_gives(labels):
    model, batch = model_and_batch(labels)
    batch = [{"image": inputs["image"][:, :50], "height": 100, "width": 192} for inputs in batch]
    found, semantic = model.eval().inference(batch, do_postprocess=False)
    assert semantic.shape == (2, 4, 64, 96)
    assert (found[1].image_size, found[1].pred_masks.shape) == ((50, 96), (10, 1, 28, 28))
    pasted = model(batch)[1]["instances"]
    torch.testing.assert_close(2 * found[1].pred_boxes.tensor, pasted.pred_boxes.tensor)


@needs_gpu
@every_model
def test_a_graph_gives_the_eager_outputs_and_follows_changes(labels, name):
    model, batch = model_and_batch(labels, *MODELS[name], "MODEL.DEVICE", "cuda")
    eager = copy.deepcopy(model.eval())
    eager.graphs = None

    def check(graphs):
        for inputs in (*batch, *batch):
            assert_same_evidence(model.evidence([inputs])[0], eager.evidence([inputs])[0])
        assert len(model.graphs) == graphs

    check(1)
    for one in (model, eager):
        one.roi_heads.last_predictor.test_topk_per_image = 3
    check(1)
    for one in (model, eager):
        with torch.no_grad():
            next(one.backbone.bottom_up.parameters()).mul_(1.5)
    check(1)
    for one in (model, eager):
        one.rescoring = replace(one.rescoring, semantic_weight=0.5)
    check(1)
    calls = []
    model.backbone.register_forward_hook(lambda *_: calls.append(1))
    check(0)
    assert len(calls) == 4


@needs_gpu
@pytest.mark.parametrize("cause", ["no Triton", "a head that reads a value"])
def test_what_cannot_be_captured_runs_without_a_graph(labels, monkeypatch, cause):
    model, batch = model_and_batch(labels, "MODEL.DEVICE", "cuda")
    if cause == "no Triton":
        monkeypatch.setattr(backends, "_has_triton", lambda _: False)
    else:
        model.rescoring = lambda found, masks, *_: (found, masks * bool(found.scores.any()))
    model.eval()
    first, _, third = (model.evidence(batch[:1])[0] for _ in range(3))
    assert len(model.graphs) == 0
    assert_same_evidence(third, first)
