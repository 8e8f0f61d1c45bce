import numpy as np
import pytest

from panoptic_comp import UserError
from panoptic_comp.files import write_json
from panoptic_comp.fusion.calibration_file import Calibration, read_calibration
from panoptic_comp.fusion.orders import ClassPriors

PRIORS = ClassPriors(np.array([[0, 1], [7, 0]]), np.array([-1.0, 1]), np.array([-0.5, 0.5]), 2.0)
CONTENT = Calibration(["person", "tie"], "FM", 0.4, {"tie": 0.25}, 0.5, PRIORS).to_json()


def test_classes_are_found_by_name_and_a_new_one_gets_the_global_settings(tmp_path):
    write_json(tmp_path / "c.json", CONTENT)
    settings = read_calibration(tmp_path / "c.json", ["tie", "cup", "person"])
    assert (settings.order, settings.erase_below) == ("FM", 0.5)
    assert settings.merger().thresholds.tolist() == [0.25, 0.4, 0.4]
    assert settings.priors.ranks.tolist() == [1, 0, -1]
    assert settings.priors.counts.tolist() == [[0, 0, 7], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({**CONTENT, "calibration_format_version": 2}, "newer"),
        ({**CONTENT, "classes": {"zebra": {}}}, "zebra"),
        ({**CONTENT, "score_threshold": 50}, "between 0 and 1"),
        ({"images": []}, "not a calibration"),
        ([], "not a calibration"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, content, cause):
    write_json(tmp_path / "c.json", content)
    with pytest.raises(UserError, match=cause):
        read_calibration(tmp_path / "c.json", ["person", "tie"])
