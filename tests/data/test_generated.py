import json

import numpy as np
import pytest

from panoptic_comp import UserError
from panoptic_comp.data.generated import generate_scene, write_scenes
from panoptic_comp.data.labels import Source, read_panoptic


def test_scenes_come_back_from_disk_as_generated(tmp_path):
    write_scenes(tmp_path, "val", count=3, seed=5)
    for index, record in enumerate(Source(tmp_path / "val.json").read().records):
        expected, actual = (
            generate_scene(np.random.default_rng([5, index]))[1],
            read_panoptic(record),
        )
        assert np.array_equal(actual.ids, expected.ids)
        assert actual.segments == expected.segments


def test_objects_hide_each_other_in_most_scenes():
    def has_touching_things(seed):
        ids = generate_scene(np.random.default_rng(seed))[1].ids
        left, right = ids[:, :-1], ids[:, 1:]
        return ((left > 3) & (right > 3) & (left != right)).any()  # ids 1 to 3 are stuff

    assert sum(map(has_touching_things, range(20))) >= 17


def test_scenes_follow_their_count_and_never_replace_other_labels(tmp_path):
    for count in (3, 2):
        write_scenes(tmp_path, "val", count, seed=0)
        assert len(json.loads((tmp_path / "val.json").read_text())["images"]) == count
        assert len(list((tmp_path / "val_images").iterdir())) == count
    (tmp_path / "train.json").write_text('{"images": []}')
    with pytest.raises(UserError, match="another OUTPUT_DIR"):
        write_scenes(tmp_path, "train", 1, seed=0)
