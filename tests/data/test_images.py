import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from panoptic_comp.data.duplicates import group_copies
from panoptic_comp.data.images import read_photo, turned, turned_back
from tests.data.helpers import write_photo


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_16_bit_file_keeps_its_contrast_whatever_depth_it_uses(tmp_path, bits, channels, suffix):
    values = np.full((200, 200, channels), (1 << bits) // 4, dtype=np.uint16)
    values[:, 100:, -1] = (1 << bits) - 1  # OpenCV's last channel is red.
    values[0, 0] = 65535  # A hot pixel says nothing about the depth.
    cv2.imwrite(str(path := tmp_path / f"cell{suffix}"), values)
    assert read_photo(path)[50, [50, 150], 0].tolist() == [64, 255]


def test_a_narrow_band_of_16_bit_values_is_stretched(tmp_path):
    Image.fromarray(np.repeat([[29000, 29300]], 9, 0).astype(np.uint16)).save(tmp_path / "heat.png")
    assert read_photo(tmp_path / "heat.png")[0, :, 0].tolist() == [0, 255]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_turned_as_pillow_turns_them_and_back(tmp_path, orientation):
    with Image.open(write_photo(tmp_path / "a.png", orientation=orientation)) as image:
        stored, upright = np.asarray(image), np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(turned(stored, orientation), upright)
    assert np.array_equal(turned_back(upright, orientation), stored)


def groups(paths):
    return group_copies([{"name": path.name, "file_name": str(path)} for path in paths]).tolist()


def test_changed_copies_are_grouped_with_their_original_and_with_no_other(tmp_path):
    paths = [write_photo(tmp_path / f"{seed}.png", seed, (120, 160)) for seed in range(20)]
    changes = [
        ImageOps.mirror,
        lambda image: image.rotate(90, expand=True),
        lambda image: ImageOps.flip(image).rotate(12, Image.Resampling.BILINEAR),
        lambda image: image.resize((100, 100)),
        lambda image: image.convert("L").point(lambda value: 0.7 * value + 40),
    ]
    for number, change in enumerate(changes):
        paths.append(tmp_path / f"copy{number}.jpg")
        change(Image.open(paths[number])).save(paths[-1], quality=30)
    assert groups(paths) == [*range(20), *range(5)]


def test_roboflows_names_group_copies_that_look_unlike(tmp_path):
    names = ["a_jpg.rf.01ab.jpg", "b_jpg.rf.23cd.jpg", "a_jpg.rf.45ef.jpg"]
    assert groups([write_photo(tmp_path / n, seed) for seed, n in enumerate(names)]) == [0, 1, 0]
