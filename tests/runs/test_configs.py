import shutil

import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model

from panoptic_comp import UserError, load_config, register_dataset
from panoptic_comp.config.model import categories_of
from panoptic_comp.data.mapper import PanopticMapper
from panoptic_comp.runs.configs import PACKAGED_CONFIGS, read_config, save_config
from panoptic_comp.runs.datasets import training_records
from tests.helpers import calibrate_frozen_norms, data_overrides, tiny_config
from tests.overlaps import write_overlaps

CONFIGS = sorted(
    path.relative_to(PACKAGED_CONFIGS).as_posix() for path in PACKAGED_CONFIGS.glob("*/*.yaml")
)


def settings(cfg, prefix=""):
    for key, value in cfg.items():
        if isinstance(value, dict):
            yield from settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, repr(value)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_builds_and_its_layers_fit_together(name, labels):
    model = build_model(load_config(name, [*data_overrides(labels), "MODEL.DEVICE", "cpu"]))
    things, stuff = (80, 53) if "fused" in name else (2, 2)
    has_one_thing_channel = "panoptic_fpn" in name or "semantic54" in name
    shapes = model.backbone.output_shape()
    features = {
        level: torch.zeros(1, shape.channels, 128 // shape.stride, 128 // shape.stride)
        for level, shape in shapes.items()
    }
    semantic = model.eval().sem_seg_head(features)[0]
    assert semantic.shape == (1, stuff + (1 if has_one_thing_channel else things), 128, 128)
    assert model.roi_heads.num_classes == things


@pytest.mark.parametrize(
    "name", ["semantic54_R50", "semantic134_R50", "htc_X101", "things_DPN107", "things_SENet154"]
)
def test_each_kind_of_model_in_the_report_takes_a_step(name, tmp_path, events):
    labels = write_overlaps(tmp_path, 2)
    overrides = [*data_overrides(labels), "INPUT.MIN_SIZE_TRAIN", (64, 64), "MODEL.DEVICE", "cpu"]
    overrides += ["PANOPTIC_COMP.DATA.TRAIN.INSTANCES", tmp_path / "instances.json"]
    overrides += ["MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 8, "PANOPTIC_COMP.TIMM.PRETRAINED", False]
    cfg = load_config(f"htc/{name}.yaml", [*overrides, "MODEL.RESNETS.WIDTH_PER_GROUP", 2])
    model, batch = build_model(cfg), list(map(PanopticMapper(cfg), training_records(cfg)))
    calibrate_frozen_norms(model.backbone, model.preprocess_image(batch).tensor)
    sum(model(batch).values()).backward()
    trained = [(key, p.grad) for key, p in model.named_parameters() if p.requires_grad]
    assert [key for key, grad in trained if grad is None or not grad.isfinite().all()] == []


@pytest.mark.parametrize("name", [name for name in CONFIGS if name.startswith("ablations")])
def test_an_ablation_changes_one_setting(name):
    changed = set(settings(read_config(name))) - set(settings(read_config("coco/thesis_R50.yaml")))
    assert len(changed) == 2
    assert "OUTPUT_DIR" in dict(changed)


def test_a_registered_dataset_brings_its_classes(labels):
    register_dataset("street", labels, labels.parent / "images")
    cfg = load_config("coco/upsnet_R50.yaml", ["DATASETS.TRAIN", ("street",), "DATASETS.TEST", ()])
    assert cfg.PANOPTIC_COMP.CLASSES.NAMES == ["person", "car", "sky", "road"]
    assert (cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES) == (2, 4)


def test_own_training_data_drops_the_builtin_test_set(labels):
    assert (
        load_config("coco/upsnet_R50.yaml", data_overrides(labels, ["TRAIN"])).DATASETS.TEST == ()
    )


def test_a_saved_config_reads_back_the_same(labels):
    labels.write_text(labels.read_text().replace("road", "1e3").replace("car", "caf\\u00e9: no"))
    cfg = tiny_config(labels)
    save_config(cfg)
    again = read_config(cfg.OUTPUT_DIR, ["MODEL.DEVICE", "cpu"])
    assert again == cfg
    assert categories_of(again).names == ("person", "café: no", "sky", "1e3")


def test_a_moved_run_needs_no_dataset(run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    config = moved / "config.yaml"
    config.write_text(config.read_text().replace(str(run.parent), "/nowhere"))
    cfg = load_config(moved)
    assert str(moved / "model_final.pth") == cfg.MODEL.WEIGHTS
    assert MetadataCatalog.get(cfg.DATASETS.TEST[0]).thing_classes == ["person", "car"]


def test_a_run_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("VERSION: 2\nPANOPTIC_COMP: {FORMAT_VERSION: 99}")
    with pytest.raises(UserError, match="newer"):
        load_config(tmp_path)


@pytest.mark.parametrize("text", ["", "a note to myself"])
def test_a_config_without_settings_is_refused(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match="no YAML settings"):
        load_config(tmp_path / "mine.yaml")
