import json
import shutil

from panoptic_comp.data.labels import Source
from panoptic_comp.runs.saved_predictions import describe_truth
from tests.commands.helpers import command, failure
from tests.helpers import BACKGROUND, edit_json, write_dataset


def test_runs_are_compared_on_their_own_test_set(run, tmp_path, capsys):
    command("compare", run / "baseline", run, "--json", tmp_path / "out.json", "--report", tmp_path)
    saved = json.loads((tmp_path / "out.json").read_text())
    for side, folder in (("A", run / "baseline"), ("B", run)):
        results = json.loads((folder / "results.json").read_text())
        assert saved["differences"]["overall"]["PQ"][side] == results["PQ"]
        assert saved[side]["occlusion"] == results["occlusion"]
    printed = capsys.readouterr().out
    assert "TP A" in printed
    assert "within noise" in printed
    assert (tmp_path / "report.html").exists()


def test_runs_with_different_truths_are_not_compared(run, tmp_path):
    other, labels = tmp_path / "other", write_dataset(tmp_path, [BACKGROUND] * 2)
    shutil.copytree(run / "evaluation", other / "evaluation")
    edit_json(
        other / "evaluation/panoptic.json", lambda c: c["info"]["truth"].update(labels=str(labels))
    )
    assert "different labels" in failure("compare", run, other)


def test_flags_about_the_labels_apply_to_the_runs_own_test_set(tmp_path):
    labels = write_dataset(tmp_path)
    edit_json(labels, lambda c: c.update(info=describe_truth(Source(labels))))
    assert 'no split "test"' in failure("compare", labels, labels, "--split", "test")


def test_result_files_need_their_truth_named(labels):
    assert "--gt" in failure("compare", labels, labels)


def test_parts_draws_the_atlas_and_one_detections_maps(run, tmp_path):
    command("parts", run, "--out", tmp_path)
    page = (tmp_path / "parts.html").read_text()
    for expected in (
        "<h3>person",
        "<h3>car",
        "Part map",
        "Foreground attention",
        "Subject attention",
    ):
        assert expected in page
    assert page.count("<rect") == 16
    assert "lower --detection" in failure("parts", run, "--out", tmp_path, "--detection", 999)


def test_parts_needs_a_mixture(run, tmp_path):
    assert "no mixture" in failure("parts", run / "baseline", "--out", tmp_path)
