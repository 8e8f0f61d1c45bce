"""How settings are read, and which of them wins."""

import json
import pickle
import shutil

import pytest
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.data import MetadataCatalog
from detectron2.data.datasets import register_coco_instances

from panoptic_comp import UserError, add_panoptic_comp_config, load_config
from panoptic_comp.config.fusion import CALIBRATION, ERASE_BELOW, SCORE_THRESH
from panoptic_comp.config.settings import value_of
from panoptic_comp.fusion.greedy import GreedyMerge
from panoptic_comp.fusion.panoptic_head import PanopticHead
from panoptic_comp.modeling.meta_arch.merger_config import build_merger, set_score_threshold
from panoptic_comp.runs.configs import read_config, save_config
from tests.helpers import RECOMMENDED, STOCK, tiny_config

HEAD_THRESH = "PANOPTIC_COMP.PANOPTIC_HEAD.SCORE_THRESH"
FITTED = {
    "calibration_format_version": 1,
    "keep_panoptic_head": False,
    "order": "size+",
    "score_threshold": 0.3,
    "erase_below": 0.4,
    "size_weight": None,
    "classes": {"car": {"score_threshold": 0.9}},
    "ensemble": [],
}


def saved_run(labels, *settings, calibration=FITTED):
    """A run folder whose checkpoint is an empty file."""
    save_config(tiny_config(labels, *settings))
    run = labels.parent / "run"
    (run / "model_final.pth").touch()
    if calibration:
        (run / "calibration.json").write_text(json.dumps(calibration))
    return run


def as_yaml(path, key, text, base):
    lines = [f"{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))]
    path.write_text(f"_BASE_: {base}\n" + "\n".join(lines) + f" {text}\n")
    return path


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("SOLVER.BASE_LR", "1", 1.0),
        ("SOLVER.BASE_LR", "1e-4", 0.0001),
        ("SOLVER.MAX_ITER", "9e4", 90000),
        ("SOLVER.AMP.ENABLED", "false", False),
        ("SOLVER.AMP.ENABLED", "0", False),
        ("SOLVER.STEPS", "(10, 20)", (10, 20)),
        ("INPUT.MIN_SIZE_TRAIN", "640", (640,)),
        ("DATASETS.TRAIN", "mine", ("mine",)),
        ("PANOPTIC_COMP.DATA.STUFF", "[sky, road]", ["sky", "road"]),
        ("OUTPUT_DIR", "2027", "2027"),
        ("OUTPUT_DIR", "007", "007"),
        ("OUTPUT_DIR", "1.10", "1.10"),
        ("OUTPUT_DIR", "2027-01-02", "2027-01-02"),
        ("OUTPUT_DIR", "~/x", "/home/me/x"),
    ],
)
def test_a_value_is_read_as_what_its_key_holds(tmp_path, monkeypatch, key, text, value):
    monkeypatch.setenv("HOME", "/home/me")
    file = as_yaml(tmp_path / "mine.yaml", key, text, "cpu/demo.yaml")
    for cfg in read_config("cpu/demo.yaml", [key, text]), read_config(file):
        assert repr(value_of(cfg, key)) == repr(value)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["SOLVER.MAX_ITER", "1.5"], "whole number"),
        (["SOLVER.AMP.ENABLED", "maybe"], "True or False"),
        (["BASE_LR", "1"], "SOLVER.BASE_LR"),
        (["SOLVER.BASE_LR=1"], "space"),
        (["SOLVER.BASE_LR"], "no value"),
        (["MODEL.DEVICE", "gpu"], "Write cuda"),
        (["MODEL.DEVICE", "cuda:99"], "GPU can be used"),
    ],
)
def test_a_bad_setting_is_named(overrides, cause):
    with pytest.raises(UserError, match=cause):
        read_config("cpu/demo.yaml", overrides)


def test_a_moved_run_takes_its_own_calibration(labels, tmp_path):
    moved = shutil.move(saved_run(labels), tmp_path / "moved")
    merger = build_merger(load_config(moved))
    assert (list(merger.thresholds), merger.erase_below) == ([0.3, 0.9], 0.4)
    assert isinstance(build_merger(load_config(moved, [CALIBRATION, ""])), PanopticHead)


def test_a_calibration_of_other_weights_is_not_taken(labels, tmp_path):
    run = saved_run(labels)
    other = shutil.copytree(run, tmp_path / "other")
    for overrides in (
        ["MODEL.WEIGHTS", other / "model_final.pth"],
        ["PANOPTIC_COMP.ENSEMBLE.RUNS", [str(other)]],
    ):
        assert not value_of(load_config(run, overrides), CALIBRATION)
    (run / "calibration.json").write_text(json.dumps(FITTED | {"use_by_default": False}))
    assert not value_of(load_config(run), CALIBRATION)


@pytest.mark.parametrize("way", ["override", "YAML", "Python", "in training"])
def test_explicit_settings_overrule_a_calibration_even_at_their_defaults(labels, tmp_path, way):
    given = [SCORE_THRESH, 0.5, ERASE_BELOW, 0.0]
    run = saved_run(labels, *RECOMMENDED, *(given if way == "in training" else []))
    if way == "YAML":
        first = as_yaml(tmp_path / "a.yaml", SCORE_THRESH, 0.5, run / "config.yaml")
        run = as_yaml(tmp_path / "b.yaml", ERASE_BELOW, 0, first)
    cfg = load_config(run, given if way == "override" else [])
    if way == "Python":
        cfg.MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH = 0.5
        cfg.merge_from_list([ERASE_BELOW, 0.0])
    assert value_of(cfg, CALIBRATION)
    merger = build_merger(pickle.loads(pickle.dumps(cfg.clone())))
    assert (list(merger.thresholds), merger.erase_below) == ([0.5, 0.5], 0)


def test_a_key_of_the_panoptic_head_overrules_the_runs_own_calibration(labels):
    assert build_merger(load_config(saved_run(labels), [HEAD_THRESH, 0.8])).score_thresh == 0.8


@pytest.mark.parametrize(
    ("model", "key", "working"),
    [
        (RECOMMENDED, HEAD_THRESH, SCORE_THRESH),
        (STOCK, HEAD_THRESH, SCORE_THRESH),
        ([], SCORE_THRESH, HEAD_THRESH),
        (STOCK, "PANOPTIC_COMP.PANOPTIC_HEAD.MIN_STUFF_AREA", "STUFF_AREA_LIMIT"),
    ],
)
def test_a_setting_without_effect_names_the_one_with(labels, model, key, working):
    with pytest.raises(UserError, match=f"{key} has no effect.*{working}"):
        tiny_config(labels, *model, key, 1)


def test_a_run_that_wrote_down_an_idle_setting_opens(labels):
    config = saved_run(labels, *RECOMMENDED) / "config.yaml"
    assert "SCORE_THRESH: 0.6" in config.read_text()
    config.write_text(config.read_text().replace("SCORE_THRESH: 0.6", "SCORE_THRESH: 0.7"))
    assert list(build_merger(load_config(config.parent)).thresholds) == [0.3, 0.9]


@pytest.mark.parametrize("calibration", [FITTED, None])
def test_one_function_sets_the_threshold_of_either_merger(labels, calibration):
    cfg = load_config(saved_run(labels, calibration=calibration))
    set_score_threshold(cfg, 0.01)
    merger = build_merger(cfg)
    assert isinstance(merger, GreedyMerge) == bool(calibration)
    assert set(merger.thresholds if calibration else [merger.score_thresh]) == {0.01}
    assert cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST == 0.01


def test_a_hand_built_config_is_copied_with_its_own_keys(labels):
    own = get_cfg()
    add_panoptic_comp_config(own)
    own.merge_from_file(str(saved_run(labels, *STOCK) / "config.yaml"))
    own.MY_PROJECT = CfgNode({"WIDTH": 3})
    own.freeze()
    cfg = load_config(own, [SCORE_THRESH, 0.7])
    assert (cfg.MY_PROJECT.WIDTH, cfg.PANOPTIC_COMP.PANOPTIC_HEAD.MIN_STUFF_AREA) == (3, 256)
    assert (value_of(cfg, SCORE_THRESH), value_of(own, SCORE_THRESH)) == (0.7, 0.5)


def stock_folder(folder, architecture, dataset, things=80, our_keys=False):
    """As Detectron2's trainer leaves it, with a key that only another build has."""
    cfg = get_cfg()
    if our_keys:
        add_panoptic_comp_config(cfg)
    cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.ROI_HEADS.NUM_CLASSES = architecture, things
    cfg.DATASETS.TRAIN, cfg.MODEL.MASK_ON, cfg.MODEL.WEIGHTS = (dataset,), True, "start.pkl"
    (folder / "config.yaml").write_text(yaml.dump(yaml.safe_load(cfg.dump()) | {"NEW_KEY": 1}))
    (folder / "model_final.pth").touch()
    return folder


@pytest.mark.parametrize("our_keys", [False, True])
def test_a_stock_panoptic_fpn_has_its_datasets_classes(tmp_path, our_keys):
    dataset = "coco_2017_train_panoptic_separated"
    cfg = load_config(stock_folder(tmp_path, "PanopticFPN", dataset, our_keys=our_keys))
    classes = cfg.PANOPTIC_COMP.CLASSES
    assert str(tmp_path / "model_final.pth") == cfg.MODEL.WEIGHTS
    assert (len(classes.NAMES), classes.NUM_THINGS) == (133, 80)
    assert (classes.NAMES[79:81], classes.IDS[79:81]) == (["toothbrush", "banner"], [90, 92])
    assert cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES == 54


def test_a_stock_mask_rcnn_has_numbered_classes_until_its_dataset_is_registered(tmp_path):
    run = stock_folder(tmp_path, "GeneralizedRCNN", "farm", things=2)
    assert load_config(run).PANOPTIC_COMP.CLASSES.NAMES == ["thing 0", "thing 1"]
    categories = [{"id": 9, "name": "cow"}, {"id": 4, "name": "pig"}]
    (tmp_path / "farm.json").write_text(json.dumps({"categories": categories}))
    register_coco_instances("farm", {}, str(tmp_path / "farm.json"), str(tmp_path))
    cfg = load_config(run)
    assert cfg.PANOPTIC_COMP.CLASSES.IDS == [4, 9]
    assert MetadataCatalog.get(cfg.DATASETS.TEST[0]).thing_classes == ["pig", "cow"]
    with pytest.raises(UserError, match="no test-time augmentation"):
        load_config(run, ["TEST.AUG.ENABLED", True])
