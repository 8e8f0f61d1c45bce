import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor

from panoptic_comp import UserError, load_config
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.training.stages import evaluate_only
from tests.commands.helpers import command, failure
from tests.helpers import CAR, PERSON, ROAD, SKY, STREET, write_dataset

RUNS, STUFF_RUNS = "PANOPTIC_COMP.ENSEMBLE.RUNS", "PANOPTIC_COMP.ENSEMBLE.STUFF_RUNS"


@pytest.fixture
def photo(run):
    return cv2.resize(cv2.imread(str(run.parent / "data/images/1.jpg")), (150, 100))


@pytest.fixture
def upside_down(run, tmp_path):
    """A copy of the run that calls the sky road and the road sky, and finds no things."""
    copy = shutil.copytree(run, tmp_path / "upside_down")
    checkpoint = torch.load(copy / "model_final.pth", map_location="cpu")
    for name in ("weight", "bias"):
        tensor = checkpoint["model"][f"sem_seg_head.classifier.{name}"]
        tensor[[SKY, ROAD]] = 2 * tensor[[ROAD, SKY]]
    checkpoint["model"]["roi_heads.classifier.dense.4.bias"][-1] = 1000
    torch.save(checkpoint, copy / "model_final.pth")
    return copy


def classes_seen(cfg, photo):
    """At the person, the car, the sky and the road. Both predictors must agree."""
    ids, segments = DefaultPredictor(cfg)(photo)["panoptic_seg"]
    assert np.array_equal(Predictor(cfg)(photo[..., ::-1]).ids, ids.cpu())
    category = {segment["id"]: segment["category_id"] for segment in segments}
    return [category.get(int(ids[point])) for point in [(31, 23), (62, 94), (8, 125), (78, 140)]]


def test_one_unflipped_view_gives_the_plain_outputs(run, photo):
    one_view = ["TEST.AUG.ENABLED", True, "TEST.AUG.MIN_SIZES", (64,), "TEST.AUG.FLIP", False]
    plain, augmented = (DefaultPredictor(load_config(run, o))(photo) for o in ([], one_view))
    assert len(plain["panoptic_seg"][1]) == 4
    assert plain["panoptic_seg"][1] == augmented["panoptic_seg"][1]
    assert plain["panoptic_seg"][0].equal(augmented["panoptic_seg"][0])
    assert plain["sem_seg"].equal(augmented["sem_seg"])


def test_augmentation_reaches_both_predictors_and_evaluation(run, photo, tmp_path, device):
    views = ["TEST.AUG.ENABLED", True, "TEST.AUG.MIN_SIZES", (60, 64, 68), "TEST.AUG.FLIP", False]
    cfg = load_config(run, [*views, "MODEL.DEVICE", device])
    assert classes_seen(cfg, photo) == [PERSON, CAR, SKY, ROAD]
    (results,) = evaluate_only(run, [*views, "OUTPUT_DIR", tmp_path]).values()
    assert 60 < results["PQ"] != json.loads((run / "results.json").read_text())["PQ"]


def test_things_come_from_one_run_and_stuff_from_another(run, upside_down, photo, device):
    cfg = load_config(run, [STUFF_RUNS, [str(upside_down)], "MODEL.DEVICE", device])
    assert classes_seen(cfg, photo) == [PERSON, CAR, ROAD, SKY]


def test_an_ensemble_of_twins_is_the_run_with_the_greedy_merge(run, photo, tmp_path):
    twin = shutil.copytree(run, tmp_path / "twin")
    alone, both = (
        Predictor(load_config(run, overrides))(photo[..., ::-1])
        for overrides in (["PANOPTIC_COMP.FUSION.ORDER", "size+"], [RUNS, [str(twin)]])
    )
    assert np.array_equal(alone.ids, both.ids)


def test_calibrate_learns_which_run_to_believe(run, upside_down, photo, tmp_path):
    data = write_dataset(tmp_path / "half unseen", [STREET] * 4).parent
    file = tmp_path / "calibration.json"
    models = "--model", run, "--stuff-model", run, "--stuff-model", upside_down
    command("calibrate", data / "labels.json", "--images", data / "images", *models, "--out", file)
    swapped = [STUFF_RUNS, [str(upside_down), str(run)]]
    assert classes_seen(load_config(run, swapped), photo)[2:] == [ROAD, SKY]
    calibrated = [*swapped, "PANOPTIC_COMP.FUSION.CALIBRATION", file]
    assert classes_seen(load_config(run, calibrated), photo)[2:] == [SKY, ROAD]
    with pytest.raises(UserError, match="other runs"):
        Predictor(load_config(run, [*calibrated, STUFF_RUNS, [str(upside_down)]]))


def test_runs_with_other_classes_are_refused(run, upside_down, tmp_path):
    config = upside_down / "config.yaml"
    config.write_text(config.read_text().replace("person", "zebra"))
    models = "--model", run, "--model", upside_down
    message = failure("predict", run.parent / "data/images", *models, "--out", tmp_path / "out")
    assert "other classes" in message


def test_an_ensembles_results_do_not_replace_a_runs(run, upside_down, tmp_path):
    pair = [STUFF_RUNS, [str(upside_down)]]
    with pytest.raises(UserError, match="OUTPUT_DIR"):
        evaluate_only(run, pair)
    (results,) = evaluate_only(run, [*pair, "OUTPUT_DIR", tmp_path / "pair"]).values()
    assert (results["TP_th"], results["TP_st"]) == (4, 0)
