import numpy as np
import pytest
from PIL import Image

from panoptic_comp import UserError
from panoptic_comp.data.coco_json import ThingStuffNames
from panoptic_comp.data.labels import Source, read_panoptic, with_classes
from panoptic_comp.structures import Categories
from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, edit_json


def read_first(labels):
    return read_panoptic(Source(labels).read().records[0])


def segments(content):
    return content["annotations"][0]["segments_info"]


def test_ids_use_all_three_channels_and_classes_become_indices(labels):
    image = read_first(labels)
    assert (image.ids[12, 10], image.ids[30, 50], image.ids[63, 0]) == (300, 70000, 0)
    assert [segment.category for segment in image.segments] == [SKY, ROAD, PERSON, CAR]


@pytest.mark.parametrize("mode", ["P", "RGBA"])
def test_other_png_modes_give_the_same_ids(labels, mode):
    expected, path = read_first(labels).ids, labels.parent / "labels/1.png"
    Image.open(path).convert(mode, palette=Image.Palette.ADAPTIVE).save(path)
    assert np.array_equal(read_first(labels).ids, expected)


def test_a_16_bit_png_holds_the_ids_themselves(labels):
    ids = read_first(labels).ids.clip(max=60000)
    Image.fromarray(ids.astype(np.uint16)).save(labels.parent / "labels/1.png")
    edit_json(labels, lambda content: segments(content)[3].update(id=60000))
    assert np.array_equal(read_first(labels).ids, ids)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it_is_read(labels, encoding):
    labels.write_text(labels.read_text().replace("road", "chaussée"), encoding=encoding)
    assert Source(labels).read().categories.names[ROAD] == "chaussée"


def test_pngs_are_found_where_coco_keeps_them(labels):
    (labels.parent / "annotations").mkdir()
    assert read_first(labels.rename(labels.parent / "annotations/labels.json")).ids[12, 10] == 300


def test_an_image_without_an_annotation_is_left_out(labels):
    edit_json(labels, lambda content: content["annotations"].pop(0))
    assert [record["name"] for record in Source(labels).read().records] == ["2.jpg"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: segments(c).append({"id": 277, "category_id": 20}), r"1\.png.*segment 277"),
        (lambda c: segments(c).pop(), r"1\.png has pixels of id 70000"),
        (lambda c: segments(c)[0].update(category_id=99), "category_id 99"),
        (lambda c: segments(c)[0].update(id=2), "ids must differ"),
        (lambda c: segments(c)[0].update(category_id=9), 'two segments of "road".*--things'),
        (lambda c: c["images"][0].update(width=50), "96x64.*50x64"),
        (lambda c: c["images"].pop(0), "annotates image 1"),
        (lambda c: c["images"][1].update(id=1), "two images with id 1"),
        (lambda c: c["annotations"].append(c["annotations"][0]), "two annotations"),
        (lambda c: c["categories"][0].update(id=9), "two categories with id 9"),
        (lambda c: c["categories"][0].pop("isthing"), 'no "isthing".*--things'),
    ],
)
def test_faulty_labels_are_refused_with_the_cause(labels, edit, message):
    edit_json(labels, edit)
    with pytest.raises(UserError, match=message):
        read_first(labels)


def test_classes_under_other_ids_are_matched_by_name(labels):
    swapped = Categories.from_coco({**entry, "id": 100 - entry["id"]} for entry in CLASSES)
    image = read_panoptic(with_classes(Source(labels).read(), swapped, "a", "b").records[0])
    assert [swapped.names[s.category] for s in image.segments] == ["sky", "road", "person", "car"]


def test_a_class_that_the_other_side_lacks_is_refused(labels):
    with pytest.raises(UserError, match="lacks: car"):
        with_classes(Source(labels).read(), Categories.from_coco(CLASSES[:3]), "a", "b")


@pytest.mark.parametrize(
    "kinds", [ThingStuffNames(things=["car", "person"]), ThingStuffNames(stuff=["sky", "road"])]
)
@pytest.mark.parametrize("flag", [0, 1, None])
def test_naming_either_kind_overrules_the_file(labels, kinds, flag):
    edit_json(labels, lambda content: [c.update(isthing=flag) for c in content["categories"]])
    assert Source(labels, kinds=kinds).read().categories == Categories.from_coco(CLASSES)


def test_a_misspelt_class_name_is_refused_with_the_real_ones(labels):
    with pytest.raises(UserError, match=r'no class "skye".*sky, road'):
        Source(labels, kinds=ThingStuffNames(stuff=["skye"])).read()


@pytest.mark.parametrize(
    "prefix", ["images/", "images\\", "/data/upload/3/", "C:\\work\\", "../../x/"]
)
def test_the_exporting_tools_own_folders_are_dropped_from_file_names(labels, prefix):
    edit_json(labels, lambda c: [i.update(file_name=prefix + i["file_name"]) for i in c["images"]])
    records = Source(labels, labels.parent / "images").read().records
    assert [r["file_name"] for r in records] == [
        str(labels.parent / f"images/{n}.jpg") for n in "12"
    ]


def test_folders_that_tell_images_apart_are_never_dropped(labels):
    def move(content):
        for image, day in zip(content["images"], ("monday", "friday"), strict=True):
            image["file_name"] = f"{day}/1.jpg"

    edit_json(labels, move)
    assert (
        Source(labels, labels.parent / "images")
        .read()
        .records[1]["file_name"]
        .endswith("friday/1.jpg")
    )
