"""Faults of the user's paths end in a message."""

import errno
import os

import pytest

from panoptic_comp.commands.errors import without_traceback
from tests.commands.helpers import failure


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOENT, errno.EACCES])
def test_path_that_cannot_be_used_is_named(number):
    def work():
        raise OSError(number, os.strerror(number), "photos/1.jpg")

    with pytest.raises(SystemExit, match=r"photos/1\.jpg"):
        without_traceback(work)


def test_output_name_that_is_too_long_is_refused(labels, tmp_path):
    assert "Choose another path" in failure("check", labels, "--out", tmp_path / ("x" * 300))


def test_scores_never_replace_the_labels_inside_a_folder(labels):
    before, predictions = labels.read_bytes(), labels.parent.parent / "predictions.json"
    assert "would overwrite" in failure("evaluate", labels.parent, predictions, "--json", labels)
    assert labels.read_bytes() == before
