import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks
from PIL import Image

from panoptic_comp import UserError
from panoptic_comp.data.labels import Source
from panoptic_comp.data.mapper import PanopticMapper
from tests.helpers import BACKGROUND, CAR, PERSON, ROAD, SKY, STREET, THINGS, write_dataset


def mapped(labels, *augmentations, image_format="RGB", **options):
    mapper = PanopticMapper(
        is_train=True,
        augmentations=augmentations,
        image_format=image_format,
        num_things=2,
        **options,
    )
    return mapper(Source(labels, labels.parent / "images").read().records[0])


def test_boxes_masks_and_semantic_targets_come_from_the_id_map(labels):
    inputs = mapped(labels)
    instances = inputs["instances"]
    assert instances.gt_boxes.tensor.tolist() == [[8, 10, 40, 50], [30, 24, 80, 56]]
    assert instances.gt_classes.tolist() == [PERSON, CAR]
    assert instances.gt_masks.tensor.sum((1, 2)).tolist() == [32 * 40 - 10 * 26, 50 * 32]
    assert inputs["sem_seg"][[0, 12, 30, 58, 63], 35].tolist() == [SKY, PERSON, CAR, ROAD, -1]


def test_the_stock_layout_merges_things_into_index_zero(labels):
    targets = mapped(labels, merged_things=True)["sem_seg"]
    assert targets[[0, 12, 30, 58, 63], 35].tolist() == [1, 0, 0, 2, -1]


def test_labels_move_with_the_image(labels):
    inputs = mapped(labels, T.Resize((128, 192)), T.RandomFlip(1.0))
    assert inputs["instances"].gt_boxes.tensor[0].tolist() == [112, 20, 176, 100]
    # Only the person is bright blue.
    is_blue, person = inputs["image"][2] > 130, inputs["instances"].gt_masks.tensor[0]
    assert (is_blue & person).sum() / (is_blue | person).sum() > 0.93


def test_bgr_reverses_the_channels(labels):
    assert torch.equal(mapped(labels, image_format="BGR")["image"], mapped(labels)["image"].flip(0))


def test_a_crowd_teaches_its_class_but_is_no_instance(tmp_path):
    inputs = mapped(write_dataset(tmp_path, [[*BACKGROUND, (5, 20, 0, 0, 20, 20, "crowd")]]))
    assert len(inputs["instances"]) == 0
    assert inputs["sem_seg"][5, 5] == PERSON


def test_an_instance_cropped_away_is_dropped(labels):
    instances = mapped(labels, T.CropTransform(50, 0, 40, 64))["instances"]
    assert instances.gt_boxes.tensor.tolist() == [[0, 24, 30, 56]]


@pytest.mark.parametrize(("scene", "is_ignored"), [(THINGS, True), (STREET, False)])
def test_partial_stuff_ignores_images_where_it_was_not_labelled(tmp_path, scene, is_ignored):
    inputs = mapped(write_dataset(tmp_path, [scene]), partial_stuff=True)
    assert bool((inputs["sem_seg"] == -1).all()) == is_ignored
    assert len(inputs["instances"]) == 2


def test_mask_crops_agree_with_detectron2s_bitmasks(labels):
    masks = mapped(labels)["instances"].gt_masks[torch.tensor([0, 1, 0])]
    boxes = torch.tensor([[8.0, 10, 40, 50], [20.3, 11.6, 90.1, 60.2], [25.5, 20.2, 45.1, 33.7]])
    expected = BitMasks(masks.tensor).crop_and_resize(boxes, 28)
    assert (masks.crop_and_resize(boxes, 28) == expected).float().mean() > 0.99


@pytest.mark.parametrize("labelled_upright", [True, False])
def test_a_photo_with_an_exif_rotation_lines_up_with_its_labels(labels, labelled_upright):
    expected, path = mapped(labels)["image"], labels.parent / "images/1.jpg"
    photo, exif = Image.open(path), Image.Exif()
    exif[0x0112] = 6
    stored = photo.transpose(Image.Transpose.ROTATE_90) if labelled_upright else photo.copy()
    stored.save(path, "PNG", exif=exif)
    assert torch.equal(mapped(labels)["image"], expected)


def test_a_photo_of_another_size_is_refused(labels):
    Image.fromarray(np.zeros((32, 48, 3), np.uint8)).save(labels.parent / "images/1.jpg")
    with pytest.raises(UserError, match=r"1\.jpg is 48x32.*96x64"):
        mapped(labels)
