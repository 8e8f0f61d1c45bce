"""Datasets in the forms that users bring get one answer from check, evaluate and train."""

import json
import re

import pytest

from tests.commands.helpers import command, failure
from tests.helpers import tiny_overrides

SOUND = [
    *("clean", "palette-png", "string-image-ids", "stuff-first-ids-from-zero"),
    *("subfolders-png-images", "stale-areas", "optional-keys-missing", "things-only"),
    *("stuff-only", "unannotated-image", "exif-labels-upright", "exif-labels-as-stored"),
]


def commands(case, out, *kinds):
    labels = case / "labels.json"
    flags = [f"--{kinds[0]}", *kinds[1:]] if kinds else []
    keys = [f"PANOPTIC_COMP.DATA.{kinds[0].upper()}", list(kinds[1:])] if kinds else []
    return (
        ["check", labels, "--images", case / "images", "--out", out, *flags],
        ["evaluate", labels, case / "pred.json", "--json", out / "scores.json", *flags],
        ["train", "--config-file", "cpu/demo.yaml", *tiny_overrides(labels, out / "run", *keys)],
    )


@pytest.mark.parametrize(
    ("name", "kinds"),
    [*((name, []) for name in SOUND), ("no-class-marked-thing", ["things", "person", "tie"])],
)
def test_a_sound_case_checks_trains_and_scores_100(real_data, tmp_path, name, kinds):
    for arguments in commands(real_data / "awkward" / name, tmp_path, *kinds):
        command(*arguments)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["PQ"] == 100
    assert scores["PQ_th"] == (None if name == "stuff-only" else 100)
    assert scores["PQ_st"] == (None if name == "things-only" else 100)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no-class-marked-thing", r'two segments of "person".*--things'),
        ("segment-missing-from-png", r"\.png has no pixel of segment 277"),
        ("png-wrong-size", r"\.png is \d+x\d+.* 64x48"),
    ],
)
def test_a_faulty_case_is_refused_by_every_command(real_data, tmp_path, capsys, name, cause):
    check, *others = commands(real_data / "awkward" / name, tmp_path)
    with pytest.raises(SystemExit, match="1"):
        command(*check)
    assert re.search(cause, capsys.readouterr().out)
    for arguments in others:
        assert re.search(cause, failure(*arguments))


def test_a_polygon_export_trains_predicts_and_evaluates(real_data, tmp_path):
    case, stuff = real_data / "awkward/polygon-export", ["sky", "road"]
    check, _, train = commands(case, tmp_path, "stuff", *stuff)
    command(*check)
    command(*train)
    command("predict", case / "images", "--model", tmp_path / "run", "--out", tmp_path)
    evaluate = ["evaluate", case / "labels.json", tmp_path / "panoptic.json"]
    command(*evaluate, "--json", tmp_path / "scores.json", "--stuff", *stuff)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["TP_th"] + scores["FN_th"], scores["TP_st"] + scores["FN_st"]) == (4, 4)
    assert "--stuff" in failure(*evaluate)
