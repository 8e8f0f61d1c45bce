import base64
import io

import numpy as np
import pytest
from PIL import Image

from panoptic_comp import UserError
from panoptic_comp.data.labels import Source, find_splits, read_labelled_photo, read_panoptic
from tests.data.helpers import areas, write_file, write_photo


def shape(label, kind, *points, **fields):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **fields}


def square(label, x, y, side=10, **fields):
    corners = (x, y), (x + side, y), (x + side, y + side), (x, y + side)
    return shape(label, "polygon", *corners, **fields)


def labelled(folder, *shapes, stem="a", **fields):
    write_photo(folder / f"{stem}.jpg")
    size = {"imageHeight": 64, "imageWidth": 96}
    content = {"shapes": shapes, "imagePath": f"{stem}.jpg", "imageData": None, **size, **fields}
    write_file(folder / f"{stem}.json", content)
    return Source(folder)


def as_base64(image):
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_every_kind_of_shape_has_its_area(tmp_path):
    mask = as_base64(Image.fromarray(np.tri(8, dtype=np.uint8)))
    source = labelled(
        tmp_path,
        square("polygon", 0, 0),
        shape("rectangle", "rectangle", (30, 10), (20, 0)),
        shape("circle", "circle", (50, 12), (56, 20)),
        shape("line", "line", (10, 40), (40, 40)),
        shape("linestrip", "linestrip", (70, 10), (70, 30), (70, 50)),
        shape("point", "point", (55, 50)),
        shape("mask", "mask", (85, 50), (92, 57), mask=mask),
    )
    found = dict(areas(source.read()))
    del found["background"]
    expected = {"polygon": 100, "rectangle": 100, "circle": 314, "point": 79, "mask": 36}
    assert found == pytest.approx({**expected, "line": 300, "linestrip": 400}, rel=0.04)


def test_shapes_of_one_label_and_group_are_one_object(tmp_path):
    pieces = [square("car", x, 0, group_id=group) for x, group in [(0, 0), (20, 0), (40, None)]]
    source = labelled(tmp_path, *pieces, square("car", 60, 0), square("dog", 80, 0, group_id=0))
    assert areas(source.read())[1:] == [("car", 100), ("car", 100), ("car", 200), ("dog", 100)]


def test_background_and_ignored_shapes_cut_holes(tmp_path):
    holes = square("_background_", 2, 2, 5), square("__ignore__", 10, 10, 4)
    dataset = labelled(tmp_path, square("ring", 0, 0, 20), *holes).read()
    assert areas(dataset) == [("background", 96 * 64 - 400 + 25), ("ring", 400 - 25 - 16)]
    assert read_panoptic(dataset.records[0]).ids[12, 12] == 0


def test_the_photograph_inside_the_file_serves_when_there_is_no_other(tmp_path):
    data = as_base64(Image.new("RGB", (96, 64), (10, 20, 30)))
    source = labelled(tmp_path, square("car", 0, 0), imageData=data)
    (tmp_path / "a.jpg").unlink()
    assert read_labelled_photo(source.read().records[0])[5, 5].tolist() == [10, 20, 30]


def test_a_renamed_pair_is_not_matched_with_the_photograph_that_took_its_name(tmp_path):
    source = labelled(tmp_path, square("car", 0, 0), imagePath="b.jpg")
    write_photo(tmp_path / "b.jpg")
    assert [record["file_name"] for record in source.read().records] == [str(tmp_path / "a.jpg")]


def test_folders_named_like_splits_are_splits(tmp_path):
    labelled(tmp_path / "train", square("car", 0, 0))
    labelled(tmp_path / "valid", square("car", 0, 0), stem="b")
    splits = find_splits(Source(tmp_path))
    assert {name: s.read().records[0]["name"] for name, s in splits.items()} == {
        "train": "a.jpg",
        "val": "b.jpg",
    }


def test_only_rectangles_are_refused_as_boxes(tmp_path):
    with pytest.raises(UserError, match="boxes and no masks"):
        labelled(tmp_path, shape("car", "rectangle", (0, 0), (9, 9))).read()
