"""Labels and predictions that belong together, though they list their images and classes apart."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from panoptic_comp import UserError
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source
from panoptic_comp.runs.compare import compare_models
from tests.data.helpers import box, run_lengths, write_file, write_instances, write_photo
from tests.helpers import (
    STREET,
    THINGS,
    edit_json,
    evaluate_files,
    segments_of,
    write_dataset,
)

CAT, DOG, BACKGROUND = (1, 1, 10, 10, 40, 40), (2, 2, 50, 10, 70, 40), (9, 9, 0, 0, 96, 64)


def predict(folder, scenes, cat="cat", stuff="background"):
    classes = [(1, cat, 1), (2, "dog", 1), (9, stuff, 0)]
    entries = [dict(zip(("id", "name", "isthing"), entry, strict=True)) for entry in classes]
    return write_dataset(folder, [[BACKGROUND, *scene] for scene in scenes], entries)


def cats(tmp_path, classes=None, id_=1, **options):
    annotations = [box(id_, *CAT[2:])]
    return write_instances(tmp_path / "cats.json", classes or {1: "cat"}, annotations, **options)


@pytest.mark.parametrize("stuff", [(), ("grass",)])
def test_things_found_in_an_image_with_nothing_in_it_are_false(tmp_path, stuff):
    labels = cats(tmp_path, {1: "cat", **dict(enumerate(stuff, 5))}, names=["1.jpg", "2.jpg"])
    predictions = predict(tmp_path / "p", [[CAT], [CAT]], stuff=(*stuff, "background")[0])
    results = evaluate_files(Source(labels, kinds=ThingStuffNames(stuff=stuff)), predictions)
    assert (results["images"], results["TP_th"], results["FP_th"]) == (2, 1, 1)


def test_a_predicted_class_that_the_labels_lack_is_false(tmp_path):
    results = evaluate_files(Source(cats(tmp_path)), predict(tmp_path / "p", [[CAT, DOG]]))
    assert (results["TP_th"], results["FP_th"], results["PQ_th"]) == (1, 1, 50)
    assert results["TP_st"] == 1


def test_two_models_are_compared_in_the_same_classes(tmp_path):
    first, second = predict(tmp_path / "a", [[CAT]]), predict(tmp_path / "b", [[CAT, DOG]])
    overall = compare_models(first, second, Source(cats(tmp_path))).differences["overall"]
    assert (overall["PQ_th"]["A"], overall["PQ_th"]["B"]) == (100, 50)


@pytest.mark.parametrize("name", ["Cats", "feline"])
def test_a_class_under_another_name_is_refused_and_not_scored_as_wrong(tmp_path, name):
    with pytest.raises(UserError, match=f"lacks: {name}.*matched by name"):
        evaluate_files(Source(cats(tmp_path)), predict(tmp_path / "p", [[CAT]], name))


@pytest.mark.parametrize("used", [0, 1, 7])
def test_an_unused_class_of_the_same_name_does_no_harm(tmp_path, used):
    labels = cats(tmp_path, {0: "cat", 1: "cat", 7: "cat"}, used)
    assert evaluate_files(Source(labels), predict(tmp_path / "p", [[CAT]]))["PQ"] == 100


def test_class_names_match_in_either_unicode_form(tmp_path):
    labels = cats(tmp_path, {1: unicodedata.normalize("NFD", "félin")})
    assert evaluate_files(Source(labels), predict(tmp_path / "p", [[CAT]], "félin"))["PQ"] == 100


@pytest.mark.parametrize("pattern", ["{}.jpg", "{}.JPG", "{}.png", "export/{}.jpg"])
def test_names_overrule_ids_that_disagree_with_them(tmp_path, pattern):
    truth = write_dataset(tmp_path / "truth", [STREET, THINGS])
    predictions = write_dataset(tmp_path / "p", [THINGS, STREET])
    edit_json(
        predictions,
        lambda c: [i.update(file_name=pattern.format(3 - i["id"])) for i in c["images"]],
    )
    assert evaluate_files(Source(truth), predictions)["PQ"] == 100


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1)])
def test_an_upright_prediction_is_scored_on_labels_drawn_as_stored(tmp_path, orientation, turns):
    write_photo(tmp_path / "images/1.jpg", orientation=orientation)
    predictions = predict(tmp_path / "p", [[CAT]])
    png = tmp_path / "p/labels/1.png"
    Image.fromarray(np.rot90(np.asarray(Image.open(png)), turns)).save(png)
    assert evaluate_files(Source(cats(tmp_path)), predictions)["PQ"] == 100


def test_a_results_list_is_refused_with_the_command_that_merges_it(labels, tmp_path):
    results = write_file(tmp_path / "results.json", [box(20, 0, 0, 9, 9, score=0.9)])
    with pytest.raises(UserError, match="panoptic-comp fuse"):
        evaluate_files(Source(labels), results)


@pytest.mark.parametrize(
    ("hidden_by", "order"), [({1: [2]}, (100, 0)), ({2: [1]}, (0, 100)), ({1: [2], 2: [1]}, (0, 0))]
)
def test_amodal_masks_and_order_are_scored_where_both_sides_have_them(tmp_path, hidden_by, order):
    # The cat is 50 pixels wide, of which the dog hides 10. Half of those are predicted.
    cat = box(1, 10, 10, 60, 40, visible_mask=run_lengths((10, 10, 50, 40)))
    annotations = [cat, box(2, *DOG[2:], amodal_known=False)]
    truth = Source(write_instances(tmp_path / "pets.json", {1: "cat", 2: "dog"}, annotations))
    predictions = predict(tmp_path / "p", [[(1, 1, 10, 10, 50, 40), DOG]])
    assert "amodal" not in evaluate_files(truth, predictions)

    def complete(content):
        segments_of(content)[1]["amodal_mask"] = run_lengths((10, 10, 55, 40))
        for segment in segments_of(content)[1:]:
            segment["hidden_by"] = hidden_by.get(segment["id"], [])

    edit_json(predictions, complete)
    masks = {"things": 1, "matched": 1, "IoU": 90, "hidden_IoU": 50, "visible_IoU": 80}
    expected = {**masks, "pairs": 1, "order": order[0], "order_reversed": order[1]}
    assert evaluate_files(truth, predictions)["amodal"] == pytest.approx(expected)
