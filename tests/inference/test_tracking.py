import numpy as np

from panoptic_comp.inference.tracking import Tracker
from panoptic_comp.structures import Categories, Panoptic, Segment
from tests.helpers import CAR, CLASSES, PERSON, SKY


def follow(frames, patience=8):
    """Each frame lists (class, x) for things 20 pixels wide. Gives their ids, in that order."""
    tracker, found = Tracker(Categories.from_coco(CLASSES), patience), []
    for things in frames:
        ids = np.full((30, 200), len(things) + 1, dtype=np.int32)
        for id_, (_, x) in enumerate(things, 1):
            ids[5:25, x : x + 20] = id_
        segments = [Segment(id_, thing[0]) for id_, thing in enumerate([*things, (SKY,)], 1)]
        tracked = tracker(Panoptic(ids, tuple(segments)))
        assert tracked.ids[0, 0] == tracked.segments[-1].id == SKY + 1
        found.append([int(tracked.ids[15, x + 10]) for _, x in things])
    return found


def test_ids_follow_the_things_and_not_their_order():
    first, second = follow([[(CAR, 0), (CAR, 50)], [(CAR, 55), (CAR, 5)]])
    assert second == first[::-1] != first


def test_a_thing_that_passes_behind_something_comes_out_with_its_id():
    frames = [[] if 40 < x < 80 else [(CAR, x)] for x in range(0, 120, 6)]
    assert len({id_ for ids in follow(frames) for id_ in ids}) == 1
    assert len({id_ for ids in follow(frames, patience=3) for id_ in ids}) == 2


def test_a_newcomer_never_takes_the_id_of_a_thing_that_left():
    ids = follow([[(CAR, 0)], [(CAR, 100)], [(PERSON, 108)]])
    assert len({id_ for (id_,) in ids}) == 3


def test_a_thing_keeps_its_id_when_only_its_class_wavers():
    assert len({id_ for (id_,) in follow([[(CAR, 0)], [(PERSON, 1)], [(CAR, 2)]])}) == 1
