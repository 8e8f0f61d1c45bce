"""Finding an export's splits and photographs."""

import unicodedata
from dataclasses import replace

import pytest
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from PIL import Image

from panoptic_comp import UserError
from panoptic_comp.data.labels import Source, find_splits, require_photos, write_subset
from panoptic_comp.inference.output_folder import OutputFolder
from tests.data.helpers import box, write_file, write_instances, write_photo
from tests.helpers import panoptic


def export(path, names=("1.jpg",)):
    return write_instances(path, {1: "car"}, [box(1, 0, 0, 9, 9)], names)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("{}/_annotations.coco.json", "{}"),  # Roboflow
        ("annotations/instances_{}2017.json", "{}2017"),  # COCO
        ("annotations/instances_{}.json", "images/{}"),  # CVAT
        ("{}/labels.json", "{}/data"),  # FiftyOne
        ("{}.json", "images"),
    ],
)
def test_an_exports_folder_gives_its_splits_with_their_photographs(tmp_path, labels, images):
    expected = {}
    for split, word in (("train", "train"), ("val", "valid"), ("test", "test")):
        export(tmp_path / labels.format(word))
        expected[split] = str(write_photo(tmp_path / images.format(word) / "1.jpg"))
    export(tmp_path / "annotations/person_keypoints_train2017.json")
    splits = find_splits(Source(tmp_path))
    assert {name: s.read().records[0]["file_name"] for name, s in splits.items()} == expected
    assert Source(tmp_path).read().records[0]["file_name"] == expected["val"]


def test_two_files_for_one_split_are_not_chosen_between(tmp_path):
    for name in ("train_old.json", "train_new.json"):
        export(tmp_path / name)
    with pytest.raises(UserError, match=r"train_new\.json and .*train_old\.json"):
        Source(tmp_path).read()


def test_label_pngs_are_never_taken_for_photographs_of_the_same_name(labels):
    labels.write_text(labels.read_text().replace(".jpg", ".png"))
    with pytest.raises(UserError, match="--images"):
        require_photos(Source(labels).read(), Source(labels))


@pytest.mark.parametrize(
    ("listed", "on_disk"),
    [
        ("été/café.jpg", unicodedata.normalize("NFD", "été/café.jpg")),
        (unicodedata.normalize("NFD", "café.jpg"), "café.jpg"),
        ("my%20pig.jpg", "my pig.jpg"),
        ("my%20pig.jpg", "my%20pig.jpg"),
        ("pig.jpg", "pig.JPG"),
    ],
)
def test_a_photograph_is_found_however_its_name_was_spelt(tmp_path, listed, on_disk):
    photo = write_photo(tmp_path / "photos" / on_disk)
    source = Source(export(tmp_path / "labels.json", [listed]), tmp_path / "photos")
    assert photo.samefile(source.read().records[0]["file_name"])


def test_a_subset_keeps_only_its_images_and_misses_none_in_silence(tmp_path):
    source = Source(export(tmp_path / "labels.json", ["a.jpg", "b.jpg", "c.jpg"]))
    write_subset(tmp_path / "some.txt", source.read().records[::2])
    some = replace(source, subset=tmp_path / "some.txt")
    assert [record["name"] for record in some.read().records] == ["a.jpg", "c.jpg"]
    export(source.labels, ["a.jpg", "b.jpg"])
    with pytest.raises(UserError, match=r"lists c\.jpg"):
        some.read()


def test_cocos_test_images_are_read_with_their_ids_and_no_annotations(tmp_path):
    photo = write_photo(tmp_path / "test2017/000000000007.jpg")
    content = {
        "images": [{"id": 7, "file_name": photo.name, "width": 96, "height": 64}],
        "categories": [{"id": c["id"], "name": c["name"]} for c in COCO_CATEGORIES[:80]],
    }
    labels = write_file(tmp_path / "annotations/image_info_test-dev2017.json", content)
    dataset = Source(labels).read_images()
    (record,) = dataset.records
    assert (dataset.categories.num_things, dataset.categories.ids[80:82]) == (80, (92, 93))
    assert (record["image_id"], record["file_name"]) == (7, str(photo))
    with pytest.raises(UserError, match="no annotations"):
        Source(labels).read()


def predict_into(out, categories):
    with OutputFolder(out, categories, {"1.jpg": "1.jpg"}) as folder:
        folder.add("1.jpg", panoptic("11 11", (1, 0)), overlay=Image.new("RGB", (2, 2)))


@pytest.mark.parametrize("out", [".", "predictions", "predictions_val"])
def test_predictions_inside_a_datasets_folder_are_not_its_labels(tmp_path, out):
    labels = export(tmp_path / "annotations.json")
    predict_into(tmp_path / out, Source(labels).read().categories)
    assert [split.labels for split in find_splits(Source(tmp_path)).values()] == [labels]
    labels.unlink()
    assert len(Source(tmp_path / out).read().records) == 1


def test_overlays_inside_a_yolo_folder_are_not_its_photographs(tmp_path):
    write_photo(tmp_path / "images/1.jpg")
    write_file(tmp_path / "labels/1.txt", "0 0 0 0.5 0 0.5 0.5")
    source = Source(write_file(tmp_path / "data.yaml", "train: images\nnames: [car]"))
    predict_into(tmp_path / "images/out", source.read().categories)
    assert [record["name"] for record in source.read().records] == ["images/1.jpg"]


def test_a_run_inside_a_datasets_folder_does_no_harm(tmp_path):
    labels = export(tmp_path / "annotations.json")
    write_file(tmp_path / "run/metrics.json", '{"iteration": 19}\n{"iteration": 39}\n')
    assert [split.labels for split in find_splits(Source(tmp_path)).values()] == [labels]


def test_a_run_inside_a_labelme_folder_does_no_harm(tmp_path):
    shape = {"label": "car", "points": [[0, 0], [9, 0], [9, 9]]}
    write_file(tmp_path / "1.json", {"shapes": [shape], "imagePath": "1.jpg"})
    write_photo(tmp_path / "1.jpg")
    write_file(tmp_path / "run/metrics.json", '{"iteration": 19}\n{"iteration": 39}\n')
    assert [record["name"] for record in Source(tmp_path).read().records] == ["1.jpg"]
