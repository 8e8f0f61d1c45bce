import numpy as np
import pytest
from pycocotools import mask as coco_mask
from scipy import ndimage

from panoptic_comp.data.id_maps import tight_boxes, visible_instances
from panoptic_comp.data.outlines import decode_patch, encode_patch
from panoptic_comp.structures import Panoptic, Segment


def encoded(mask):
    return coco_mask.encode(np.asfortranarray(mask, dtype=np.uint8))


@pytest.fixture(params=range(6))
def ids(request):
    """Blocks of the ids 0 to 4, which reach every border."""
    blocks = np.random.default_rng(request.param).integers(0, 5, (1 + request.param, 3))
    return np.kron(blocks, np.ones((3, 4))).astype(np.int32)


def test_boxes_agree_with_scipy(ids):
    expected = [
        [0] * 4 if found is None else [found[1].start, found[0].start, found[1].stop, found[0].stop]
        for found in ndimage.find_objects(ids, 5)
    ]
    assert tight_boxes(ids, 5).tolist() == expected


def test_run_lengths_agree_with_pycocotools(ids):
    present = sorted(set(ids.ravel().tolist()) - {0})
    things = visible_instances(Panoptic(ids, tuple(Segment(id_, 0) for id_ in present)), 1)
    for id_, thing in zip(present, things, strict=True):
        assert thing["segmentation"]["counts"] == encoded(ids == id_)["counts"].decode()
        assert np.array_equal(decode_patch(encoded(ids == id_)).whole(ids.shape), ids == id_)


def test_a_patch_that_reaches_outside_the_image_is_cut(ids):
    canvas = np.zeros((40, 40), dtype=bool)
    canvas[: len(ids), 7:19] = ids > 1
    assert encode_patch(ids > 1, -1, 2, (9, 10))["counts"] == encoded(canvas[1:10, 5:15])["counts"]
