import json

import numpy as np
import pytest
from PIL import Image

from panoptic_comp.data.labels import Source
from tests.commands.helpers import command, failure
from tests.helpers import BACKGROUND, edit_json, evaluate_files, write_dataset
from tests.overlaps import rle

CAR, DRIVER = (20, 10, 80, 56), (40, 20, 50, 40)


def polygon(x0, y0, x1, y1):
    return [[x0, y0, x1, y0, x1, y1, x0, y1]]


def results(encode=rle):
    return [
        {"image_id": 1, "category_id": 30, "segmentation": encode(*CAR), "score": 0.9},
        {"image_id": 1, "category_id": 20, "segmentation": encode(*DRIVER), "score": 0.6},
    ]


@pytest.fixture
def folder(tmp_path):
    """The second image has no things, and so no results."""
    write_dataset(tmp_path, [[*BACKGROUND, (3, 30, *CAR), (4, 20, *DRIVER)], BACKGROUND])
    (tmp_path / "results.json").write_text(json.dumps(results()))
    write_semantic(tmp_path, 7, 9)
    return tmp_path


def write_semantic(folder, sky, road, save=Image.fromarray):
    values = np.full((64, 96), sky, dtype=np.uint8)
    values[32:] = road
    (folder / "semantic").mkdir(exist_ok=True)
    for name in ("1.png", "2.png"):
        save(values).save(folder / "semantic" / name)


def arguments(folder, *more):
    files = folder / "results.json", "--dataset", folder / "labels.json"
    return "fuse", *files, "--out", folder / "out", "--semantic", folder / "semantic", *more


def scores(folder, *more):
    command(*arguments(folder, *more))
    return evaluate_files(Source(folder / "labels.json"), folder / "out/panoptic.json")


@pytest.mark.parametrize("encode", [rle, polygon])
def test_the_driver_survives_by_default_and_not_in_score_order(folder, encode):
    (folder / "results.json").write_text(json.dumps(results(encode)))
    assert scores(folder)["PQ"] == 100
    assert scores(folder, "--order", "score")["FN_th"] == 1
    assert scores(folder, "--score-threshold", 0.7)["FN_th"] == 1


def as_palette(values):
    image = Image.fromarray(values)
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return image


@pytest.mark.parametrize(
    ("numbering", "sky", "road", "save"),
    [
        ("ids", 7, 9, as_palette),
        ("ids", 7, 9, lambda values: Image.fromarray(values.astype(np.uint16))),
        ("ids", 7, 9, lambda values: Image.fromarray(values).convert("RGB")),
        ("indices", 2, 3, Image.fromarray),
        ("stuff", 1, 2, Image.fromarray),
    ],
    ids=["palette", "16-bit", "grey as RGB", "indices", "stuff"],
)
def test_semantic_maps_as_frameworks_save_them(folder, numbering, sky, road, save):
    write_semantic(folder, sky, road, save)
    assert scores(folder, "--semantic-values", numbering)["PQ"] == 100


def test_the_dataset_needs_no_annotations_and_the_semantic_maps_are_optional(folder):
    content = json.loads((folder / "labels.json").read_text())
    del content["annotations"]
    (folder / "test.json").write_text(json.dumps(content))
    files = folder / "results.json", "--dataset", folder / "test.json"
    command("fuse", *files, "--out", folder / "out")
    scored = evaluate_files(Source(folder / "labels.json"), folder / "out/panoptic.json")
    assert (scored["PQ_th"], scored["TP_st"]) == (100, 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 99}, "image 99"),
        ({"category_id": 99}, "99"),
        ({"score": 90}, "between 0 and 1"),
        ({"score": None}, "results.json"),
        ({"segmentation": {"size": [4, 4], "counts": [8, 8]}}, "4x4"),
    ],
)
def test_results_that_do_not_fit_are_refused(folder, change, cause):
    edit_json(folder / "results.json", lambda content: content[0].update(change))
    assert cause in failure(*arguments(folder))
    assert not (folder / "out/panoptic.json").exists()


def test_semantic_maps_that_do_not_fit_are_refused(folder):
    write_semantic(folder, 1, 2)
    assert "--semantic-values" in failure(*arguments(folder))
    (folder / "semantic/2.png").unlink()
    assert "2.png is missing" in failure(*arguments(folder))


def test_a_users_labels_are_never_overwritten(folder):
    (folder / "out").mkdir()
    (folder / "out/panoptic.json").write_text("mine")
    assert "another --out" in failure(*arguments(folder))
    assert (folder / "out/panoptic.json").read_text() == "mine"
