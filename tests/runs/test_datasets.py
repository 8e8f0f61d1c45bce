import pickle
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from panoptic_comp import UserError, load_config, register_dataset
from panoptic_comp.data import formats
from panoptic_comp.data.catalog import find_registered
from panoptic_comp.data.labels import Source, read_for_model, read_panoptic
from panoptic_comp.data.shared_records import SharedRecords
from panoptic_comp.runs.datasets import (
    build_scorer,
    read_split,
    source_overrides,
    training_records,
    unaugmented_mapper,
)
from panoptic_comp.structures import Panoptic, Segment
from tests.data.helpers import areas, box, write_file, write_instances, write_photo
from tests.helpers import TINY, tiny_config, write_dataset

PETS = {1: "cat", 2: "dog"}
CAT, DOG = box(1, 10, 10, 40, 40), box(2, 50, 10, 70, 40)


def config(tmp_path, train, test, *more):
    """`train` and `test` are the arguments of `write_instances`."""
    for name in ("1.jpg", "2.jpg"):
        write_photo(tmp_path / "images" / name)
    for name, arguments in (("train", train), ("val", test)):
        write_instances(tmp_path / f"{name}.json", *arguments)
    keys = [
        *source_overrides("TRAIN", Source(tmp_path)),
        *source_overrides("TEST", Source(tmp_path)),
    ]
    return load_config("cpu/demo.yaml", [*TINY, *keys, "OUTPUT_DIR", str(tmp_path / "run"), *more])


def test_each_config_keeps_reading_its_own_files(tmp_path):
    first, second = (tiny_config(write_dataset(tmp_path / name)) for name in "ab")
    for cfg, name in ((first, "a"), (second, "b")):
        for record in training_records(cfg)[0], read_split(cfg, cfg.DATASETS.TEST[0]).records[0]:
            assert record["file_name"] == str(tmp_path / name / "images/1.jpg")


@pytest.mark.parametrize(("filtered", "count"), [(True, 1), (False, 2)])
def test_empty_images_train_as_the_loaders_setting_says(tmp_path, filtered, count):
    files = PETS, [CAT], ["1.jpg", "2.jpg"]
    cfg = config(tmp_path, files, files, "DATALOADER.FILTER_EMPTY_ANNOTATIONS", filtered)
    assert len(training_records(cfg)) == count
    assert len(read_split(cfg, cfg.DATASETS.TEST[0]).records) == 2


def test_a_recorded_subset_is_found_in_the_run_folder(tmp_path):
    write_file(tmp_path / "run/some.txt", "2.jpg\n")
    files = PETS, [CAT, {**DOG, "image_id": 2}], ["1.jpg", "2.jpg"]
    subset = source_overrides("TRAIN", replace(Source(tmp_path), subset=Path("some.txt")))
    assert [r["name"] for r in training_records(config(tmp_path, files, files, *subset))] == [
        "2.jpg"
    ]


@pytest.mark.parametrize("kinds", [("STUFF", ["dog"]), ("THINGS", ["cat"])])
def test_a_val_file_may_lack_the_training_sets_stuff(tmp_path, kinds):
    key = f"PANOPTIC_COMP.DATA.{kinds[0]}"
    cfg = config(tmp_path, (PETS, [CAT, DOG]), ({1: "cat"}, [CAT]), key, kinds[1])
    assert areas(read_split(cfg, cfg.DATASETS.TEST[0])) == [("cat", 900)]


def test_a_val_class_that_the_model_lacks_is_missed_in_scores_and_void_in_calibration(tmp_path):
    cfg = config(tmp_path, ({1: "cat"}, [CAT]), (PETS, [CAT, DOG]))
    scorer = build_scorer(cfg, cfg.DATASETS.TEST[0])
    ids = np.full((64, 96), 2, dtype=np.int32)
    ids[10:40, 10:40] = 1
    scorer.add(scorer.truth.records[0], Panoptic(ids, (Segment(1, 0), Segment(2, 1))), None)
    results = scorer.results()
    assert (results["TP_th"], results["FN_th"], results["TP_st"], results["FP"]) == (1, 1, 1, 0)
    model = Source(tmp_path / "train.json").read().categories
    assert read_panoptic(read_for_model(Source(tmp_path), model).records[0]).ids[20, 60] == 0


def test_each_file_is_parsed_once_however_often_its_records_are_wanted(labels, monkeypatch):
    instances = write_instances(
        labels.with_name("instances.json"), {1: "person", 2: "car"}, [CAT], ["1.jpg", "2.jpg"]
    )
    parsed, read_json = [], formats.read_json
    monkeypatch.setattr(
        formats, "read_json", lambda p, hook: parsed.append(p) or read_json(p, hook)
    )
    keys = source_overrides("TRAIN", Source(labels, instances=instances))
    cfg = load_config("cpu/demo.yaml", [*TINY, *keys])
    assert training_records(cfg) == training_records(cfg)
    assert sorted(parsed) == [instances, labels]


def test_a_spawned_worker_gets_the_records_place_and_no_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    records = [{"number": number, "labels": bytes(10_000)} for number in range(100)]
    shared = SharedRecords(records)
    sent = pickle.dumps(shared)
    assert len(sent) < 2000
    assert list(pickle.loads(sent)) == records
    assert sys.platform != "linux" or not any(tmp_path.iterdir())  # A kill would leave it.


def test_the_unaugmented_view_has_targets_and_leaves_the_label_records_behind(labels):
    cfg = tiny_config(labels, "INPUT.MIN_SIZE_TRAIN", (32, 48), "INPUT.CROP.ENABLED", True)
    for _ in range(8):
        inputs = unaugmented_mapper(cfg)(training_records(cfg)[0])
        assert torch.equal(inputs["instances"].gt_boxes.tensor[0], torch.tensor([8.0, 10, 40, 50]))
    assert "segments_info" not in inputs


def test_each_config_keeps_its_own_number_of_generated_scenes(tmp_path):
    key = "PANOPTIC_COMP.DATA.GENERATED_SCENES"
    configs = [
        load_config("cpu/demo.yaml", [key, (count, 1), "OUTPUT_DIR", str(tmp_path)])
        for count in (3, 2)
    ]
    assert [len(training_records(cfg)) for cfg in configs] == [3, 2]


def test_an_export_is_registered_by_the_split_that_is_named_and_never_by_chance(tmp_path):
    config(tmp_path, (PETS, [CAT]), (PETS, [DOG]))
    register_dataset("pets_train", tmp_path)
    assert ("cat", 900) in areas(find_registered("pets_train").dataset)
    with pytest.raises(UserError, match="has train, val"):
        register_dataset("pets", tmp_path)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("TEST.INSTANCES", "instances.json", "needs LABELS as well as INSTANCES"),
        ("STUFF", "sky", "needs LABELS as well as STUFF"),
        ("GENERATED_SCENES", 4, "training and validation scenes"),
    ],
)
def test_data_setting_that_a_named_dataset_cannot_use_is_refused(tmp_path, key, value, message):
    few = ["OUTPUT_DIR", tmp_path, "PANOPTIC_COMP.DATA.GENERATED_SCENES", (2, 2)]
    with pytest.raises(UserError, match=message):
        load_config("cpu/demo.yaml", [*few, f"PANOPTIC_COMP.DATA.{key}", value])
