"""A setting that the chosen model would not read, or could not use, is refused."""

import pytest

from panoptic_comp import UserError
from panoptic_comp.runs.configs import read_config, save_config
from panoptic_comp.training.stages import training_config

UPSNET, THESIS = "coco/upsnet_R50.yaml", "coco/thesis_R50.yaml"
RECOMMENDED, STOCK = "coco/recommended_R50.yaml", "coco/panoptic_fpn_R50.yaml"


@pytest.mark.parametrize(
    ("key", "value", "reader", "other", "fix"),
    [
        ("CLASSIFIER.REPEATS", 1, THESIS, RECOMMENDED, "NAME CompositionalROIHeads"),
        ("CLASSIFIER.PASSES", 1, RECOMMENDED, THESIS, "NAME SoftCompositionalROIHeads"),
        ("LOSS_WEIGHTS.SUBJECT_ATTENTION", 2, RECOMMENDED, UPSNET, "SubjectAttentionMaskHead"),
        ("TIMM.CNN", "resnet34", "cpu/demo.yaml", UPSNET, "build_timm_fpn_backbone"),
        ("RESCORING.MASK_NMS", True, UPSNET, STOCK, "FusedPanopticFPN"),
        ("RESCORING.SEMANTIC_WEIGHT", 0.5, UPSNET, STOCK, "UPSNet"),
    ],
)
def test_key_of_a_part_that_the_model_lacks_names_that_part(key, value, reader, other, fix):
    overrides = [f"PANOPTIC_COMP.{key}", value]
    read_config(reader, overrides)
    with pytest.raises(UserError, match=f"{key} has no effect.*{fix}"):
        read_config(other, overrides)


def test_idle_key_is_refused_in_a_users_file_but_not_in_a_base_or_a_run(tmp_path):
    own = tmp_path / "own.yaml"
    own.write_text(f"_BASE_: {UPSNET}\nPANOPTIC_COMP:\n  CLASSIFIER:\n    REPEATS: 1\n")
    with pytest.raises(UserError, match="REPEATS has no effect"):
        read_config(own)
    (heir := tmp_path / "heir.yaml").write_text("_BASE_: own.yaml")
    assert read_config(heir).PANOPTIC_COMP.CLASSIFIER.REPEATS == 1
    cfg = read_config(UPSNET, ["OUTPUT_DIR", tmp_path])
    cfg.PANOPTIC_COMP.CLASSIFIER.REPEATS = 1
    save_config(cfg)
    assert read_config(tmp_path).PANOPTIC_COMP.CLASSIFIER.REPEATS == 1


@pytest.mark.parametrize("value", ["640 800", "640px", "(640, None)"])
def test_list_of_numbers_refuses_anything_else(value):
    with pytest.raises(UserError, match=r"MIN_SIZE_TRAIN .* must be numbers"):
        read_config(UPSNET, ["INPUT.MIN_SIZE_TRAIN", value])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["INPUT.RANDOM_FLIP", "False"], "horizontal, vertical, none"),
        (["INPUT.MIN_SIZE_TRAIN", "()"], "is empty"),
        (["INPUT.MIN_SIZE_TRAIN", 640, "INPUT.MIN_SIZE_TRAIN_SAMPLING", "range"], "two ends"),
        (["TEST.DETECTIONS_PER_IMAGE", 0], "-1 for no limit"),
    ],
)
def test_value_that_cannot_work_is_refused_before_training(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        training_config(UPSNET, ["OUTPUT_DIR", tmp_path, *overrides], resume=False)


def test_weights_in_place_of_a_run_name_the_setting_that_takes_them(tmp_path):
    (weights := tmp_path / "model_final.pth").write_bytes(b"\x80\x02")
    with pytest.raises(UserError, match=r"run folder.*MODEL\.WEIGHTS"):
        read_config(weights)
