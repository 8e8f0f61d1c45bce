import numpy as np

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
