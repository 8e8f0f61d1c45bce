import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from panoptic_comp.completion.network import FILE_NAME, load_network
from panoptic_comp.data.labels import Source
from tests.commands.helpers import command, failure
from tests.helpers import edit_json, evaluate_files


def completed(labels, out, *arguments):
    command("complete", labels, "--out", out, *arguments)
    return json.loads((out / "panoptic.json").read_text())


def test_ids_and_maps_are_kept_and_things_gain_their_hidden_parts(labels, tmp_path):
    out = tmp_path / "out"
    content = completed(labels, out)
    assert [(i["id"], i["file_name"]) for i in content["images"]] == [(1, "1.jpg"), (2, "2.jpg")]
    sky, _, person, car = content["annotations"][0]["segments_info"]
    assert (sky["id"], person["id"], car["id"], car["category_id"]) == (1, 300, 70000, 30)
    assert "amodal_mask" not in sky
    assert person["hidden_by"][0] == 70000
    assert 300 not in car["hidden_by"]
    whole = coco_mask.decode(person["amodal_mask"])
    assert whole[10:50, 8:40].mean() > 0.93
    assert person["visible_fraction"] == person["area"] / whole.sum()
    given, written = labels.parent / "labels/1.png", out / "panoptic/1.png"
    assert np.array_equal(Image.open(given), Image.open(written))
    assert not (out / "overlays").exists()


def test_images_that_have_a_photograph_get_an_overlay(labels, tmp_path):
    photos, out = labels.parent / "images", tmp_path / "out"
    (photos / "2.jpg").unlink()
    assert len(completed(labels, out, "--images", photos)["annotations"]) == 2
    assert [path.name for path in (out / "overlays").iterdir()] == ["1.jpg"]
    (photos / "1.jpg").unlink()
    assert "none of the photographs" in failure(
        "complete", labels, "--out", out, "--images", photos
    )


def test_bare_results_take_their_classes_and_names_from_a_dataset(labels, tmp_path):
    expected = completed(labels, tmp_path / "expected")
    bare = labels.with_name("results.json")
    bare.write_text(json.dumps({"annotations": json.loads(labels.read_text())["annotations"]}))
    shutil.copytree(labels.with_suffix(""), bare.with_suffix(""))
    assert "--dataset" in failure("complete", bare, "--out", tmp_path / "out")
    assert completed(bare, tmp_path / "out", "--dataset", labels) == expected
    edit_json(bare, lambda content: content["annotations"][0].update(image_id=9))
    assert "image 9" in failure("complete", bare, "--out", tmp_path / "out", "--dataset", labels)


def test_a_runs_own_model_is_used(labels, tmp_path):
    network = load_network()
    network.degree.bias.data[0] = 1000  # Every thing is whole.
    network.save(tmp_path / "run" / FILE_NAME)
    content = completed(labels, tmp_path / "out", "--model", tmp_path / "run")
    assert content["annotations"][0]["segments_info"][2]["visible_fraction"] == 1
    message = failure("complete", labels, "--out", tmp_path / "out", "--model", tmp_path / "rnu")
    assert "rnu is not a run's folder" in message


def test_the_input_is_never_written_over(labels, tmp_path):
    out = tmp_path / "out"
    before = completed(labels, out)
    assert "another --out" in failure("complete", out / "panoptic.json", "--out", out)
    assert completed(out / "panoptic.json", tmp_path / "again") == before


@pytest.mark.parametrize(
    ("text", "cause"), [('[{"image_id": 1, "score": 1}]', "fuse"), ("{", "not valid JSON")]
)
def test_a_file_that_is_no_panoptic_result_is_refused(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    assert cause in failure("complete", tmp_path / "results.json", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_shipped_model_keeps_its_scores_on_human_amodal_masks(real_data, tmp_path):
    labels = real_data / "cocoa/labels.json"
    completed(labels, tmp_path)
    scores = evaluate_files(Source(labels), tmp_path / "panoptic.json")["amodal"]
    assert scores["IoU"] > 71 and scores["hidden_IoU"] > 44 and scores["order"] > 78
