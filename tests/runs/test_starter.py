"""These fetch the starter's backbone from Hugging Face."""

import json

import pytest
import torch
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, pairwise_iou
from detectron2.utils.file_io import PathManager
from PIL import Image
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image

from panoptic_comp import UserError, load_config, train
from panoptic_comp.runs.starter import LAYERS, WEIGHTS
from tests.commands.helpers import command, failure
from tests.helpers import data_overrides


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FVCORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        try:
            PathManager.get_local_path(WEIGHTS)
        except UserError as error:
            if isinstance(error.__cause__, OSError):
                pytest.skip("needs huggingface.co")
            raise
        yield


def test_only_the_trained_layers_are_packaged():
    assert LAYERS.stat().st_size <= 25e6
    assert not [key for key in load_file(LAYERS) if "bottom_up" in key]


def test_predict_needs_no_model(backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A run of the user's in the config's OUTPUT_DIR must not take the starter's place.
    (tmp_path / "output/starter").mkdir(parents=True)
    (tmp_path / "output/starter/model_final.pth").touch()
    Image.fromarray(load_sample_image("china.jpg")).save("pagoda.png")
    command("predict", "pagoda.png", "--out", "out")
    content = json.loads((tmp_path / "out/panoptic.json").read_text())
    names = {entry["id"]: entry["name"] for entry in content["categories"]}
    found = {names[s["category_id"]] for s in content["annotations"][0]["segments_info"]}
    assert len(names) == 133
    assert {"sky-other-merged", "tree-merged"} <= found


def test_default_predictor_finds_people_with_it(backbone, real_data):
    labels = json.loads((real_data / "coco/annotations/panoptic_val2017.json").read_text())
    (person,) = (entry["id"] for entry in labels["categories"] if entry["name"] == "person")
    _, image_id, (x, y, width, height) = max(
        (segment["area"], image["image_id"], segment["bbox"])
        for image in labels["annotations"]
        for segment in image["segments_info"]
        if segment["category_id"] == person and not segment["iscrowd"]
    )
    (name,) = (image["file_name"] for image in labels["images"] if image["id"] == image_id)
    predictor = DefaultPredictor(load_config("starter"))
    outputs = predictor(read_image(real_data / "coco/val2017" / name, "BGR"))
    found = outputs["instances"].to("cpu")
    people = found[found.pred_classes == predictor.metadata.thing_classes.index("person")]
    truth = Boxes(torch.tensor([[x, y, x + width, y + height]]))
    assert pairwise_iou(truth, people[people.scores > 0.5].pred_boxes).max() > 0.7


def test_fine_tuning_keeps_what_was_learnt_of_known_classes(backbone, labels, tmp_path):
    small = ["SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 0.0, "INPUT.MIN_SIZE_TRAIN", (64,)]
    overrides = [*data_overrides(labels, ["TRAIN"]), *small, "OUTPUT_DIR", tmp_path / "run"]
    tuned = train("cpu/photos.yaml", overrides).network.cpu().state_dict()
    # In COCO's order, person and car are 0 and 2, sky and road 119 and 100; 80 is no object.
    rows = dict.fromkeys(["roi_heads.box_head.dense.4", "roi_heads.box_head.vote.2"], (0, 2, 80))
    rows["sem_seg_head.classifier"] = 0, 2, 119, 100
    rows["probe.classifier"] = 0, 2
    for key, value in load_file(LAYERS).items():
        kept = rows.get(key.rpartition(".")[0], range(len(value)))
        assert torch.equal(tuned[key], value[list(kept)].float()), key


def test_training_the_starter_itself_names_the_config_to_use():
    assert "cpu/photos.yaml" in failure("train", "--config-file", "starter")
