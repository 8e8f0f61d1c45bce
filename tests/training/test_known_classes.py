import pickle

import pytest
import torch
from detectron2.modeling import build_model

from panoptic_comp import Categories, load_config, train
from panoptic_comp.training.known_classes import ClassChange, semantic_channels
from panoptic_comp.training.own_data.schedule import rate_factor
from tests.helpers import calibrate_frozen_norms, data_overrides


def categories(things, stuff=()):
    names = [*things, *stuff]
    return Categories.from_coco(
        {"id": id_, "name": name, "isthing": id_ < len(things)} for id_, name in enumerate(names)
    )


OLD = categories(["person", "bus", "traffic light"], ["sky-other-merged", "road"])


@pytest.mark.parametrize(
    ("name", "source"),
    [("Person", 0), ("people", 0), ("buses", 1), ("traffic_lights", 2), ("sky", 3), ("pig", None)],
)
def test_a_class_is_known_however_it_is_spelt(name, source):
    assert ClassChange(OLD, categories([name])).sources == [source]


def test_a_new_class_starts_from_the_mean_of_its_kind():
    change = ClassChange(OLD, categories(["pig", "person"], ["road", "straw"]))
    rows = torch.tensor([1.0, 2, 6, 10, 20])
    assert semantic_channels(rows, change, 4).tolist() == [3, 1, 20, 15]


@pytest.mark.parametrize(
    ("things", "factor"), [(["pig"], 1), (["pig", "bus"], 0.5), (["bus"], 0.25)]
)
def test_known_classes_lower_the_learning_rate(things, factor):
    assert rate_factor(OLD, categories(things, ["background"])) == factor


def test_our_heads_start_from_a_model_zoo_file(labels, tmp_path):
    narrow = ["MODEL.DEVICE", "cpu", "MODEL.RESNETS.RES2_OUT_CHANNELS", 32]
    narrow += ["MODEL.RESNETS.WIDTH_PER_GROUP", 8, "MODEL.FPN.OUT_CHANNELS", 32]
    stock = ["MODEL.META_ARCHITECTURE", "PanopticFPN", *narrow]
    model = build_model(load_config("coco/fused_panoptic_fpn_R50.yaml", stock))
    calibrate_frozen_norms(model.backbone, 60 * torch.randn(2, 3, 64, 96))
    zoo = {key: value.clone() for key, value in model.state_dict().items()}
    content = {"model": {k: v.numpy() for k, v in zoo.items()}, "__author__": "Detectron2"}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(content))

    overrides = [*narrow, *data_overrides(labels, ["TRAIN"]), "INPUT.MIN_SIZE_TRAIN", (64,)]
    overrides += ["SOLVER.MAX_ITER", 1, "SOLVER.BASE_LR", 0.0, "SOLVER.IMS_PER_BATCH", 1]
    overrides += ["MODEL.WEIGHTS", tmp_path / "zoo.pkl", "OUTPUT_DIR", tmp_path / "run"]
    tuned = train("fine_tune/zoo_R50.yaml", overrides).network.state_dict()
    # The classes are person, car, sky and road. The zoo's channel 0 is for all things.
    rows = {
        "roi_heads.mask_head.predictor.weight": [0, 2],
        "sem_seg_head.predictor.weight": [0, 0, 40, 21],
    }
    for key, value in zoo.items():
        if not key.startswith("roi_heads.box_") and not key.endswith("predictor.bias"):
            assert torch.equal(tuned[key], value[rows.get(key, ...)]), key
