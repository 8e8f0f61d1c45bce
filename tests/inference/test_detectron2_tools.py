"""Our models and datasets in Detectron2's own predictor, trainer, evaluators and visualizer."""

import json
from pathlib import Path

import cv2
import detectron2
import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_test_loader
from detectron2.engine import DefaultPredictor, DefaultTrainer
from detectron2.evaluation import COCOEvaluator, COCOPanopticEvaluator, inference_on_dataset
from detectron2.modeling import build_model
from detectron2.structures import BoxMode
from detectron2.utils.visualizer import Visualizer

from panoptic_comp import (
    FusedPanopticFPN,
    UserError,
    add_panoptic_comp_config,
    fit_mixture,
    load_config,
    train,
)
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.runs.configs import read_config
from panoptic_comp.runs.datasets import configure_datasets
from tests.helpers import (
    CAR,
    PERSON,
    ROAD,
    SKY,
    STOCK,
    THINGS,
    calibrate_frozen_norms,
    tiny_overrides,
    write_dataset,
)


@pytest.fixture(scope="module")
def stock_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    settings = ["SOLVER.MAX_ITER", 100, "INPUT.RANDOM_FLIP", "none", *STOCK]
    settings += ["MODEL.PANOPTIC_FPN.COMBINE.STUFF_AREA_LIMIT", 64]
    train(
        "cpu/demo.yaml", tiny_overrides(write_dataset(folder / "data"), folder / "run", *settings)
    )
    return folder / "run"


@pytest.fixture(params=["run", "stock_run"])
def any_run(request):
    return request.getfixturevalue(request.param)


def photo_of(run):
    return cv2.imread(str(run.parent / "data/images/1.jpg"))


def stock_evaluation(run, make_evaluator):
    cfg = read_config(run, ["MODEL.WEIGHTS", run / "model_final.pth", "MODEL.DEVICE", "cpu"])
    configure_datasets(cfg)
    name = cfg.DATASETS.TEST[0]
    loader = build_detection_test_loader(cfg, name)
    theirs = inference_on_dataset(DefaultPredictor(cfg).model, loader, make_evaluator(name))
    return theirs, json.loads((run / "results.json").read_text())


def test_default_predictor_finds_the_objects(run, device):
    outputs = DefaultPredictor(load_config(run, ["MODEL.DEVICE", device]))(photo_of(run))
    ids, segments = outputs["panoptic_seg"]
    category = {segment["id"]: segment["category_id"] for segment in segments}
    points = [(20, 15), (40, 60), (5, 80), (50, 90)]
    assert [category[int(ids[point])] for point in points] == [PERSON, CAR, SKY, ROAD]
    assert outputs["sem_seg"][:, 5, 80].argmax() == SKY


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_each_device_and_precision_gives_the_cpus_fp32_map(run, device, precision):
    def predict(device, precision):
        overrides = ["MODEL.DEVICE", device, "PANOPTIC_COMP.TEST_PRECISION", precision]
        image = Predictor(load_config(run, overrides))(photo_of(run)[..., ::-1]).panoptic
        return np.append(-1, image.classes())[image.positions(image.ids)]

    expected = predict("cpu", "fp32")
    assert {PERSON, CAR, SKY, ROAD} <= set(np.unique(expected))
    assert (predict(device, precision) == expected).mean() > 0.99


def test_our_predictor_gives_the_pixels_of_default_predictor(any_run):
    cfg, bgr = load_config(any_run), cv2.resize(photo_of(any_run), (301, 200))
    ids, segments = DefaultPredictor(cfg)(bgr)["panoptic_seg"]
    assert len(segments) == 4
    assert np.array_equal(Predictor(cfg)(bgr[..., ::-1]).ids, ids.cpu())


def test_a_stock_checkpoint_in_score_order_gives_the_stock_outputs(stock_run):
    fused = DefaultPredictor(load_config(stock_run, ["PANOPTIC_COMP.FUSION.ORDER", "score"]))
    bgr = cv2.resize(photo_of(stock_run), (301, 200))
    ours, theirs = fused(bgr), DefaultPredictor(load_config(stock_run))(bgr)
    assert isinstance(fused.model, FusedPanopticFPN)
    assert ours["panoptic_seg"][0].equal(theirs["panoptic_seg"][0])
    assert [(s["id"], s["category_id"], s["isthing"]) for s in ours["panoptic_seg"][1]] == [
        (s["id"], s["category_id"], s["isthing"]) for s in theirs["panoptic_seg"][1]
    ]
    torch.testing.assert_close(ours["sem_seg"], theirs["sem_seg"], atol=1e-3, rtol=1e-3)


def test_the_zoos_config_takes_a_stock_checkpoint_and_needs_no_dataset(tmp_path):
    zoo = get_cfg()
    zoo.merge_from_file(
        Path(detectron2.__file__).parent
        / "model_zoo/configs/COCO-PanopticSegmentation/panoptic_fpn_R_50_3x.yaml"
    )
    zoo.MODEL.DEVICE = "cpu"
    stock, photo = build_model(zoo), np.random.randint(0, 256, (96, 128, 3), dtype=np.uint8)
    calibrate_frozen_norms(stock.backbone, 74 * torch.randn(1, 3, 96, 128))
    torch.save({"model": stock.state_dict()}, tmp_path / "stock.pth")

    small = ["INPUT.MIN_SIZE_TEST", 96, "MODEL.PANOPTIC_FPN.COMBINE.STUFF_AREA_LIMIT", 64]
    small += ["MODEL.WEIGHTS", str(tmp_path / "stock.pth"), "MODEL.DEVICE", "cpu"]
    zoo.merge_from_list(small)
    ours = Predictor(load_config("coco/fused_panoptic_fpn_R50.yaml", small))
    ids, segments = DefaultPredictor(zoo)(photo)["panoptic_seg"]
    image = ours(photo[..., ::-1]).panoptic
    assert len(segments) > 3
    assert np.array_equal(image.ids, ids)
    # We keep COCO's own names, which Detectron2 shortens.
    names = [name.replace("-other", "").replace("-merged", "") for name in ours.categories.names]
    assert [names[segment.category] for segment in image.segments] == [
        MetadataCatalog.get(zoo.DATASETS.TEST[0]).stuff_classes[segment["category_id"]]
        for segment in segments
    ]


def test_the_visualizer_writes_the_right_names(any_run):
    predictor, photo = DefaultPredictor(load_config(any_run)), photo_of(any_run)
    ids, segments = predictor(photo)["panoptic_seg"]
    picture = Visualizer(photo, predictor.metadata).draw_panoptic_seg(ids.cpu(), segments)
    names = {text.get_text().split()[0] for text in picture.ax.texts}
    assert names == {"person", "car", "sky", "road"}


def test_coco_evaluator_gives_our_ap(any_run, tmp_path):
    def make_evaluator(name):
        return COCOEvaluator(name, output_dir=str(tmp_path), use_fast_impl=False)

    theirs, ours = stock_evaluation(any_run, make_evaluator)
    assert ours["visible_mask_AP"] > 30
    assert theirs["bbox"]["AP"] == pytest.approx(ours["visible_box_AP"])
    assert theirs["segm"]["AP"] == pytest.approx(ours["visible_mask_AP"])


def test_coco_panoptic_evaluator_gives_our_pq(any_run):
    pytest.importorskip("panopticapi")
    theirs, ours = stock_evaluation(any_run, COCOPanopticEvaluator)
    assert 50 < ours["PQ"] < 100
    assert theirs["panoptic_seg"] == pytest.approx(
        {key: ours[key] for key in theirs["panoptic_seg"]}
    )


@pytest.fixture
def stock_dataset(labels):
    """Polygons and a semantic PNG, as Detectron2's users register them."""
    semantic = np.ones((64, 96), dtype=np.uint8)
    semantic[32:] = 2
    annotations = []
    for index, (_, _, x0, y0, x1, y1) in enumerate(THINGS):
        semantic[y0:y1, x0:x1] = 0
        box = {"bbox": [x0, y0, x1, y1], "bbox_mode": BoxMode.XYXY_ABS, "category_id": index}
        annotations.append({**box, "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]})
    cv2.imwrite(str(labels.with_name("semantic.png")), semantic)
    record = {
        "file_name": str(labels.parent / "images/1.jpg"),
        "sem_seg_file_name": str(labels.with_name("semantic.png")),
        **{"image_id": 1, "height": 64, "width": 96, "annotations": annotations},
    }
    DatasetCatalog.register("polygons", lambda: [record, record])
    yield record
    DatasetCatalog.remove("polygons")
    MetadataCatalog.pop("polygons", None)


def stock_config(architecture, out):
    """A narrow stock model, written without any of our config files."""
    cfg = get_cfg()
    model, stages, levels = cfg.MODEL, ["res2", "res3", "res4", "res5"], ["p2", "p3", "p4", "p5"]
    model.update(META_ARCHITECTURE=architecture, DEVICE="cpu", MASK_ON=True, PIXEL_STD=[57.0] * 3)
    model.BACKBONE.update(NAME="build_resnet_fpn_backbone", FREEZE_AT=0)
    model.RESNETS.update(OUT_FEATURES=stages, NORM="BN", WIDTH_PER_GROUP=4, RES2_OUT_CHANNELS=16)
    model.FPN.update(IN_FEATURES=stages, OUT_CHANNELS=32)
    model.ANCHOR_GENERATOR.SIZES = [[32]]
    model.RPN.update(IN_FEATURES=levels, POST_NMS_TOPK_TRAIN=50, POST_NMS_TOPK_TEST=50)
    model.ROI_HEADS.update(NAME="StandardROIHeads", IN_FEATURES=levels, NUM_CLASSES=2)
    model.ROI_BOX_HEAD.update(NAME="FastRCNNConvFCHead", NUM_FC=2, FC_DIM=32, POOLER_RESOLUTION=7)
    model.ROI_MASK_HEAD.update(NUM_CONV=1, CONV_DIM=16)
    model.SEM_SEG_HEAD.update(NUM_CLASSES=3, CONVS_DIM=32)
    cfg.INPUT.update(MIN_SIZE_TRAIN=(64,), MIN_SIZE_TEST=64)
    cfg.SOLVER.update(IMS_PER_BATCH=2, MAX_ITER=3, STEPS=(), WARMUP_ITERS=0, BASE_LR=0.001)
    cfg.DATASETS.TRAIN, cfg.DATALOADER.NUM_WORKERS, cfg.OUTPUT_DIR = ("polygons",), 0, str(out)
    return cfg


@pytest.mark.parametrize("architecture", ["GeneralizedRCNN", "PanopticFPN"])
def test_our_heads_train_and_predict_in_a_stock_model(
    architecture, stock_dataset, tmp_path, device
):
    cfg = stock_config(architecture, tmp_path / "baseline")
    cfg.MODEL.DEVICE = device
    DefaultTrainer(cfg).train()

    add_panoptic_comp_config(cfg)
    cfg.MODEL.ROI_HEADS.NAME = "CompositionalROIHeads"
    cfg.MODEL.ROI_MASK_HEAD.NAME = "SubjectAttentionMaskHead"
    cfg.MODEL.SEM_SEG_HEAD.NAME = "DeformableSemSegHead"
    cfg.MODEL.WEIGHTS = str(tmp_path / "baseline/model_final.pth")
    cfg.OUTPUT_DIR = str(tmp_path / "ours")
    photo = cv2.imread(stock_dataset["file_name"])
    with pytest.raises(UserError, match="fit_mixture"):
        DefaultPredictor(cfg)(photo)

    trainer = DefaultTrainer(cfg)
    trainer.resume_or_load(resume=False)
    fit_mixture(cfg, trainer.model)
    before = {key: value.clone() for key, value in trainer.model.state_dict().items()}
    trainer.train()
    changed = [k for k, v in trainer.model.state_dict().items() if not torch.equal(v, before[k])]
    assert "roi_heads.classifier.attention.0.weight" in changed
    assert "roi_heads.mask_head.attention.dense.0.weight" in changed
    assert not [key for key in changed if key.startswith("backbone")]

    cfg.MODEL.WEIGHTS = str(tmp_path / "ours/model_final.pth")
    outputs = DefaultPredictor(cfg)(photo)
    assert len(outputs["instances"]) > 0
    assert outputs["instances"].pred_masks.shape[1:] == (64, 96)
    if architecture == "PanopticFPN":
        assert "sem_seg_head.subnet.0.offset.weight" in changed
        assert outputs["sem_seg"].shape == (3, 64, 96)
