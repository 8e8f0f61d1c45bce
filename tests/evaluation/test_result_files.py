import json

import pytest

from panoptic_comp import UserError
from panoptic_comp.data.labels import Source
from tests.helpers import (
    CLASSES,
    STREET,
    THINGS,
    edit_json,
    evaluate_files,
    segments_of,
    write_dataset,
)


@pytest.fixture
def predictions(tmp_path):
    return write_dataset(tmp_path / "predictions")


def name_images(path, *names):
    """Make file names the ids, as `predict` does."""

    def edit(content):
        for image, annotation, name in zip(
            content["images"], content["annotations"], names, strict=True
        ):
            image["id"] = image["file_name"] = annotation["image_id"] = name

    edit_json(path, edit)


def test_scores_match_panopticapi_on_damaged_coco_predictions(real_data):
    expected = json.loads((real_data / "flawed/expected.json").read_text())
    results = evaluate_files(
        Source(real_data / "coco/annotations/panoptic_val2017.json"), real_data / "flawed/pred.json"
    )
    for id_, pq in expected.pop("per_class_PQ").items():
        assert (results["per_class"][id_]["PQ"] or 0) == pytest.approx(pq, abs=1e-9)
    assert {key: results[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_several_processes_give_the_scores_and_the_errors_of_one(tmp_path, monkeypatch):
    truth = Source(write_dataset(tmp_path / "truth", [STREET, THINGS, STREET]))
    predictions = write_dataset(tmp_path / "predictions", [STREET, STREET, THINGS])
    alone = evaluate_files(truth, predictions)
    monkeypatch.setattr("panoptic_comp.evaluation.result_files._BATCH", 1)
    monkeypatch.setattr("panoptic_comp.evaluation.result_files.usable_cores", lambda: 2)
    assert evaluate_files(truth, predictions) == alone
    (predictions.parent / "labels/2.png").write_text("no picture")
    with pytest.raises(UserError, match=r"2\.png"):
        evaluate_files(truth, predictions)


def test_predictions_under_other_class_ids_are_matched_by_name(labels, tmp_path):
    classes = [{**entry, "id": 50 - entry["id"]} for entry in CLASSES]  # swaps person and car
    scene = [(id_, 50 - category, *box) for id_, category, *box in STREET]
    assert (
        evaluate_files(Source(labels), write_dataset(tmp_path / "p", [scene] * 2, classes))["PQ"]
        == 100
    )


def test_images_are_paired_by_file_name_when_ids_are_names(tmp_path):
    truth = write_dataset(tmp_path / "truth", [STREET, THINGS])
    predictions = write_dataset(tmp_path / "predictions", [THINGS, STREET])
    name_images(predictions, "val/2.jpg", "val/1.jpg")
    assert evaluate_files(Source(truth), predictions)["PQ"] == 100


def test_names_that_fit_two_predictions_are_refused(labels, predictions):
    name_images(predictions, "day/1.jpg", "night/1.jpg")
    with pytest.raises(UserError, match=r"which prediction is for 1\.jpg"):
        evaluate_files(Source(labels), predictions)


def test_a_missing_prediction_is_refused(labels, predictions):
    edit_json(predictions, lambda content: content["annotations"].pop())
    with pytest.raises(UserError, match=r"no prediction for 2\.jpg"):
        evaluate_files(Source(labels), predictions)


def test_ap_needs_scores_and_says_when_it_is_on_visible_masks(labels, predictions):
    assert not [key for key in evaluate_files(Source(labels), predictions) if "AP" in key]
    edit_json(predictions, lambda content: [s.update(score=0.9) for s in segments_of(content)])
    results = evaluate_files(Source(labels), predictions)
    assert results["visible_box_AP"] == results["visible_mask_AP"] == pytest.approx(100)
    assert "mask_AP" not in results


def test_ap_against_an_instances_file_counts_the_hidden_parts(labels, predictions, tmp_path):
    edit_json(predictions, lambda content: [s.update(score=0.9) for s in segments_of(content)])
    annotations = [
        {
            "image_id": image,
            "category_id": category + 1,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
            "segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]],
        }
        for image in (1, 2)
        for _, category, x0, y0, x1, y1 in THINGS
    ]
    categories = [{"id": 21, "name": "person"}, {"id": 31, "name": "car"}]
    content = {**json.loads(labels.read_text()), "categories": categories}
    (tmp_path / "instances.json").write_text(json.dumps({**content, "annotations": annotations}))
    results = evaluate_files(Source(labels, instances=tmp_path / "instances.json"), predictions)
    # The person is 1020/1280 visible, which passes six of the ten IoU thresholds.
    assert (results["box_AP"], results["mask_AP"]) == pytest.approx((100, (60 + 100) / 2))


def test_five_hundred_objects_of_one_class_can_score_full_ap(tmp_path):
    corners = [(3 * (n % 32), 3 * (n // 32)) for n in range(500)]
    labels = write_dataset(
        tmp_path, [[(n, 20, x, y, x + 3, y + 3) for n, (x, y) in enumerate(corners, 1)]]
    )
    edit_json(labels, lambda content: [s.update(score=0.9) for s in segments_of(content)])
    assert evaluate_files(Source(labels), labels)["visible_mask_AP"] == pytest.approx(100)
