import pytest
import torch

from panoptic_comp import UserError, train
from panoptic_comp.fusion.orders import LEARNED
from panoptic_comp.training.stages import evaluate_only
from tests.helpers import data_overrides, tiny_overrides
from tests.overlaps import write_overlaps


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small HTC that has learnt whole masks, in `htc`; and the orders on top, in `orders`."""
    folder = tmp_path_factory.mktemp("overlaps")
    labels, unseen = write_overlaps(folder / "train", 20), write_overlaps(folder / "val", 6, seed=1)
    shared = ["PANOPTIC_COMP.DATA.TRAIN.INSTANCES", labels.with_name("instances.json")]
    shared += [*data_overrides(unseen, ["TEST"]), "SOLVER.WARMUP_ITERS", 5]
    steps = ["SOLVER.MAX_ITER", 100, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 24]
    train("cpu/demo_htc.yaml", tiny_overrides(labels, folder / "htc", *shared, *steps))
    orders = ["PANOPTIC_COMP.OCCLUSION.HEADS", list(LEARNED), "SOLVER.MAX_ITER", 40]
    orders += ["PANOPTIC_COMP.OCCLUSION.FREEZE_MODEL", True, "SOLVER.BASE_LR", 0.005]
    orders += [
        "PANOPTIC_COMP.OCCLUSION.CONV_DIM",
        16,
        "MODEL.WEIGHTS",
        folder / "htc/model_final.pth",
    ]
    train("cpu/demo_htc.yaml", tiny_overrides(labels, folder / "orders", *shared, *orders))
    return folder


def scores(folder, order):
    overrides = ["PANOPTIC_COMP.FUSION.ORDER", order, "OUTPUT_DIR", folder / order]
    (results,) = evaluate_only(folder / "orders", overrides).values()
    return results


def test_htc_learns_the_scenes(folder):
    results = scores(folder, "size")
    assert results["recall_th"] == 100
    assert results["PQ_st"] > 80


@pytest.mark.parametrize("order", LEARNED)
def test_a_learned_order_beats_size_where_the_larger_class_is_in_front(folder, order):
    assert scores(folder, order)["PQ_th"] > scores(folder, "size")["PQ_th"] + 10


def test_the_model_under_the_orders_stays_as_it_was(folder):
    before, after = (torch.load(folder / name / "model_final.pth") for name in ("htc", "orders"))
    kept = {key: after["model"][key] for key in before["model"]}
    torch.testing.assert_close(kept, before["model"], rtol=0, atol=0)


def test_orders_do_not_train_on_a_frozen_model_without_weights(labels, tmp_path):
    frozen = [
        "PANOPTIC_COMP.OCCLUSION.HEADS",
        ["SRM"],
        "PANOPTIC_COMP.OCCLUSION.FREEZE_MODEL",
        True,
    ]
    with pytest.raises(UserError, match="WEIGHTS"):
        train("cpu/demo_htc.yaml", tiny_overrides(labels, tmp_path / "run", *frozen))
