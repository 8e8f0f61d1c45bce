import shutil
import subprocess
import sys
from pathlib import Path

import detectron2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from PIL import Image

from panoptic_comp import Categories, Panoptic, Predictor, Scene, Segment, UserError, load_config
from panoptic_comp.completion.network import load_network
from panoptic_comp.inference.photos import as_photo
from panoptic_comp.structures.amodal import Amodal
from tests.helpers import CAR, CLASSES, PERSON, REPO, SKY, panoptic


@pytest.fixture(scope="module")
def predictor(run):
    return Predictor(run, device="cpu")


@pytest.fixture
def photo(run):
    return run.parent / "data/images/1.jpg"


def test_a_scene_names_and_measures_the_segments_of_any_map():
    truth = panoptic(
        "1122 1133 4450", (1, CAR, False, 0.9), (2, CAR), (3, PERSON), (4, SKY), (5, PERSON, True)
    )
    scene = Scene(truth, Categories.from_coco(CLASSES))
    car, _, _, sky, _ = scene.segments
    assert (car.id, car.name, car.category_id, car.is_thing, car.score) == (1, "car", 30, True, 0.9)
    assert (car.box, car.area, sky.box, sky.is_thing) == ((0, 0, 2, 2), 4, (0, 2, 2, 3), False)
    assert np.argwhere(sky.mask).tolist() == [[2, 0], [2, 1]]
    assert list(scene.counts().items()) == [("car", 2), ("person", 1)]
    assert scene.draw().size == (512, 384)
    with pytest.raises(UserError, match="the map belongs to"):
        Scene(truth, scene.categories, np.zeros((4, 3), np.uint8))


def test_a_foreign_map_may_be_a_tensor_but_must_agree_with_its_segments():
    categories, ids = Categories.from_coco(CLASSES), torch.tensor([[5, 5, -1]])
    assert Scene(Panoptic(ids.clip(0), [Segment(5, CAR)]), categories).draw(amodal=True)
    with pytest.raises(UserError, match="id -1"):
        Scene(Panoptic(ids, [Segment(5, CAR)]), categories).draw()
    with pytest.raises(UserError, match="index_of_id"):
        Scene(Panoptic(ids.clip(0), [Segment(5, 30)]), categories)


def test_a_path_a_pil_image_an_array_and_a_list_give_the_same_scene(predictor, photo):
    alone = predictor(str(photo))
    assert alone.counts() == {"person": 1, "car": 1}
    small = np.zeros((30, 20), np.uint8)
    scenes = predictor([photo, small, Image.open(photo), np.array(Image.open(photo))])
    assert scenes.pop(1).ids.shape == (30, 20)
    assert [np.array_equal(scene.ids, alone.ids) for scene in scenes] == [True] * 3
    assert predictor([]) == []


def test_a_stream_is_safe_from_a_buffer_that_is_filled_again(predictor):
    def camera(buffer):
        for value in range(5):
            buffer[:] = value
            yield buffer

    scenes = list(predictor.stream(camera(np.empty((32, 32, 3), np.uint8))))
    assert [scene.image[0, 0, 0] for scene in scenes] == [0, 1, 2, 3, 4]


GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
RGB = np.stack([GREY] * 3, axis=2)


@pytest.mark.parametrize(
    "image",
    [
        GREY,
        GREY[..., None],
        np.dstack([RGB, np.full_like(GREY, 255)]),
        RGB / 255,
        (RGB / 255).astype(np.float16),
        RGB.astype(np.float32) * 0.999,
        RGB.astype(np.int64),
        RGB.astype(np.uint16) * 257,
        GREY.astype(">u2") * 257,
        np.asfortranarray(RGB[..., ::-1]),
        Image.fromarray(GREY).convert("P"),
        Image.fromarray(GREY.astype(np.uint16) * 257),
    ],
    ids=lambda image: getattr(image, "mode", None) or f"{image.dtype}{image.shape}",
)
def test_every_usual_form_of_an_image_gives_the_same_bytes(image):
    assert as_photo(image).dtype == np.uint8
    assert np.array_equal(as_photo(image), RGB)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg"),
        (RGB.transpose(2, 0, 1), "channels last"),
        (RGB[None], "as a list"),
        (RGB[:0], "16x0"),
        (RGB / 127.5 - 1, "from -1 to 1"),
        (RGB / 200, "from 0 to 1.275"),
        (RGB * np.nan, "nan"),
        (RGB.astype(np.int32) * 16, "4080"),
        (GREY > 9, "bool"),
        (np.broadcast_to(np.uint8(0), (10000, 9000)), "80 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_image_is_refused_with_its_cause(image, cause):
    with pytest.raises(UserError, match=cause):
        as_photo(image)


def test_settings_reach_a_config_and_an_ensemble(run, photo, tmp_path):
    cfg, twin = load_config(run), shutil.copytree(run, tmp_path / "twin")
    assert Predictor(cfg, score_threshold=1)(photo).counts() == {}
    assert len(Predictor(cfg)(photo).counts()) == 2  # The caller's config is unchanged.
    pair = Predictor([run, twin], overrides={"TEST.DETECTIONS_PER_IMAGE": 1})
    assert sum(pair(photo).counts().values()) == 1


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("starter", {"score_threshold": 50}, "between 0 and 1"),
        ("model.onnx", {"overrides": ["TEST.AUG.ENABLED", True]}, "exported model"),
        ([], {}, "empty"),
    ],
)
def test_settings_that_cannot_work_are_refused(model, options, cause):
    with pytest.raises(UserError, match=cause):
        Predictor(model, **options)


@pytest.mark.parametrize(
    "name",
    ["InstanceSegmentation/mask_rcnn_R_50_FPN_1x", "PanopticSegmentation/panoptic_fpn_R_50_1x"],
)
def test_a_stock_config_gives_named_things_with_default_predictors_masks(name, tmp_path):
    file = Path(detectron2.__file__).parent / f"model_zoo/configs/COCO-{name}.yaml"
    settings = ["MODEL.DEVICE", "cpu", "MODEL.WEIGHTS", str(tmp_path / "stock.pth")]
    settings += ["MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64]
    settings += ["MODEL.RESNETS.NORM", "GN", "MODEL.FPN.OUT_CHANNELS", 32]
    settings += ["INPUT.MIN_SIZE_TEST", 64, "TEST.DETECTIONS_PER_IMAGE", 1]
    cfg = get_cfg()
    cfg.merge_from_file(file)
    cfg.merge_from_list(settings)
    weights = build_model(cfg).state_dict()
    weights["roi_heads.box_predictor.cls_score.bias"][2] = 10  # COCO's third class is the car.
    weights["roi_heads.mask_head.predictor.bias"][:] = 5
    torch.save({"model": weights}, tmp_path / "stock.pth")
    photo = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
    (expected,) = DefaultPredictor(cfg)(photo[..., ::-1])["instances"].pred_masks.numpy()
    for predictor in (Predictor(cfg), Predictor(file, overrides=settings)):
        (car,) = (segment for segment in predictor(photo).segments if segment.is_thing)
        assert (car.name, car.category_id) == ("car", 3)
        assert np.array_equal(car.mask, expected)


def test_a_run_completes_with_its_own_model(run, predictor, tmp_path):
    network = load_network()
    network.add_classes(["only this run's"])
    copy = shutil.copytree(run, tmp_path / "copy")
    network.save(copy / "completion.safetensors")
    assert "only this run's" in Predictor(copy).completer.class_names
    assert "only this run's" not in predictor.completer.class_names


def test_completion_runs_once_and_only_when_it_is_asked_for():
    calls = []

    def complete(*arguments):
        calls.append(arguments)
        return {1: Amodal.from_crop(np.ones((1, 4), bool), (0, 0), (1, 5), 1, (2,))}

    scene = Scene(
        panoptic("12222", (1, CAR), (2, SKY)), Categories.from_coco(CLASSES), None, complete
    )
    scene.draw()
    assert not calls
    car, sky = scene.segments
    assert (car.visible_fraction, car.hidden_by, sky.hidden_by) == (0.25, [2], [])
    assert car.amodal_mask.tolist() == [[True, True, True, True, False]]
    assert len(calls) == 1


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, detectron2=None)
import panoptic_comp.commands.predict, panoptic_comp.report.page
from panoptic_comp import Calibration, GreedyMerge, PanopticHead, Predictor, Scene
Predictor("starter")
"""


def test_without_torch_the_public_names_import_and_a_torch_model_says_what_it_needs():
    process = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, cwd=REPO)
    assert b"UserError: starter needs Detectron2" in process.stderr
