import pytest

from panoptic_comp import UserError
from panoptic_comp.data.labels import WHOLE, Source, find_splits
from tests.data.helpers import areas, write_file, write_photo

# The left half of the image's top half: 48x32 pixels.
PIG = "1 0 0 0.5 0 0.5 0.5 0 0.5\n"
NAMES = "names: [cow, pig]\n"


def export(root, settings, train="train/images", val="valid/images", rows=PIG):
    for folder, stem in ((train, "a"), (val, "b")):
        write_photo(root / folder / f"{stem}.jpg")
        write_file(root / folder.replace("images", "labels") / f"{stem}.txt", rows)
    return write_file(root / "data.yaml", settings)


@pytest.mark.parametrize(
    ("paths", "nested"),
    [
        ("train: ../train/images\nval: ../valid/images\ntest: ../test/images", False),
        ("train: pigs-3/train/images\nval: pigs-3/valid/images", False),
        ("train: /content/pigs/train/images\nval: 'C:\\pigs\\valid\\images'", False),
        ("train: [train/images]\nval: valid\ntest:", False),
        (
            "path: ../datasets/pigs\ntrain: images/train\nval: images/val\ntest: ../test/images",
            True,
        ),
        ("path: .\nTrain: train.txt\nValidation: lists/val.txt", True),
    ],
)
def test_each_way_of_writing_paths_gives_the_same_splits(tmp_path, paths, nested):
    root = tmp_path / "pigs"
    export(root, f"{paths}\n{NAMES}", *(("images/train", "images/val") if nested else ()))
    write_photo(tmp_path / "train/images/of_another_dataset.jpg")
    write_file(root / "train.txt", "data/images/train/a.jpg\n\n")
    write_file(root / "lists/val.txt", "./images/val/b.jpg\r\n")
    splits = {name: source.read() for name, source in find_splits(Source(root)).items()}
    assert {name: [r["image_id"] for r in d.records] for name, d in splits.items()} == {
        "train": ["a"],
        "val": ["b"],
    }
    assert areas(splits["val"]) == [("background", 96 * 64 - 48 * 32), ("pig", 48 * 32)]


@pytest.mark.parametrize(("folder", "images"), [("datasets/pigs", None), ("far/pigs", "far/pigs")])
def test_the_yaml_file_may_lie_away_from_its_dataset(tmp_path, folder, images):
    settings = export(tmp_path / folder, f"path: pigs # root\ntrain: train/images\n{NAMES}")
    source = Source(settings.rename(tmp_path / "pigs.yaml"), images and tmp_path / images)
    assert ("pig", 48 * 32) in areas(source.read())


def test_names_may_be_numbered_and_stay_as_they_are_written(tmp_path):
    labels = export(tmp_path, "train: train/images\nnames:\n  0: no\n  1: 01\n")
    assert Source(labels).read().categories.names == ("no", "01", "background")


def test_one_folder_named_as_both_splits_is_one_set(tmp_path):
    labels = export(tmp_path, f"train: train/images\nval: train/images\n{NAMES}")
    assert list(find_splits(Source(labels))) == [WHOLE]


def test_label_studios_class_list_stands_in_for_the_yaml_file(tmp_path):
    export(tmp_path, "", "images", "images").unlink()
    write_file(tmp_path / "classes.txt", "cow\npig\n")
    assert ("pig", 48 * 32) in areas(Source(tmp_path).read())


def test_empty_and_missing_label_files_are_background(tmp_path):
    labels = export(tmp_path, f"train: train/images\n{NAMES}")
    for stem in ("empty", "missing"):
        write_photo(tmp_path / f"train/images/{stem}.JPG")
    write_file(tmp_path / "train/labels/empty.txt", "\n")
    dataset = Source(labels).read()
    assert [areas(dataset, index) for index in (1, 2)] == [[("background", 96 * 64)]] * 2


def test_fractions_are_of_the_upright_photograph(tmp_path):
    labels = export(tmp_path, f"train: train/images\n{NAMES}")
    write_photo(tmp_path / "train/images/a.jpg", orientation=6)
    (record,) = Source(labels).read().records
    assert (record["height"], record["width"]) == (96, 64)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1 0.5 0.5 0.2 0.2", "boxes and no masks"),
        (PIG + "2 0 0 1 0 1 1", r"a\.txt, line 2: class 2 is not in"),
        ("1 0 0 48 0 48 32", "no fractions"),
        ("1 0 0 1 0 1 1 0.93", "7 numbers"),
        ("1 0 0 0,5 0 0,5 1", "0,5"),
    ],
)
def test_rows_that_are_no_masks_are_refused_with_the_cause(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        Source(export(tmp_path, f"train: train/images\n{NAMES}", rows=rows)).read()


def test_a_split_that_the_export_lacks_is_refused_with_those_it_has(tmp_path):
    labels = export(tmp_path, f"train: train/images\nval: valid/images\n{NAMES}")
    with pytest.raises(UserError, match='no split "test": it has only train, val'):
        Source(labels, split="test").read()


def test_a_real_roboflow_export_keeps_every_pig(real_data):
    dataset = Source(real_data / "pigs").read()
    pigs = [name for index in range(len(dataset.records)) for name, _ in areas(dataset, index)]
    assert (len(dataset.records), pigs.count("pig")) == (32, 69)
