import threading

import pytest

from panoptic_comp.inference.inputs import find_photos
from panoptic_comp.inference.pipeline import threaded_map


@pytest.fixture
def photos(tmp_path):
    for name in ("photos/top.png", "store/one.png", "store/.hidden.png", "elsewhere.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "photos/camera").symlink_to("../store")
    return tmp_path / "photos"


def test_linked_folders_are_searched_but_not_links_that_lead_back(photos, tmp_path):
    (photos / "itself").symlink_to(".")
    (photos / "day").mkdir()
    (photos / "day/two.png").touch()
    (photos / "latest").symlink_to("day")
    (photos / "up").symlink_to("..")
    (photos / "camera/back").symlink_to(photos)
    found = find_photos([photos], tmp_path / "out")
    assert list(found) == ["camera/one.png", "day/two.png", "top.png"]


def test_a_link_to_an_unmounted_folder_is_listed_so_that_it_is_reported(photos, tmp_path):
    (photos / "camera2").symlink_to(tmp_path / "unmounted")
    (photos / "loop").symlink_to("loop")
    assert {"camera2", "loop"} < set(find_photos([photos], tmp_path / "out"))


@pytest.mark.parametrize(("pixels", "most_ahead"), [(1000, 17), (40_000_000, 2)])
def test_work_is_done_in_threads_in_order_and_only_a_little_ahead(pixels, most_ahead):
    taken = []
    items = (taken.append(number) or number for number in range(100))
    results = threaded_map(lambda number: (number, threading.get_ident()), items, lambda _: pixels)
    for expected, (number, thread) in enumerate(results):
        assert number == expected
        assert thread != threading.get_ident()
        assert len(taken) - number <= most_ahead
    assert number == 99
