import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.commands.helpers import command, failure
from tests.helpers import BACKGROUND, CLASSES, STREET, THINGS, edit_json, segments_of, write_dataset

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td><script>"
PHOTO = '1"><b onmouseover=x>&amp;.jpg'

# Runs in the page, and leaves what it saw in the DOM.
PROBE = """<script>
addEventListener("load", () => {
  const rows = () => [...document.querySelectorAll("#classes tbody tr")];
  const column = n => rows().map(row => row.cells[n].textContent);
  const sortBy = n => (document.querySelectorAll("#classes th button")[n].click(), column(n));
  const seen = {
    title: document.title, names: column(0), ascending: sortBy(2), descending: sortBy(2),
    headings: [...document.querySelectorAll("h3")].map(h => h.textContent),
    images: document.images.length, bars: document.querySelectorAll("svg rect").length,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    requests: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
  };
  document.body.textContent = "SEEN" + JSON.stringify(seen) + "SEEN";
});
</script>"""


@pytest.fixture
def files(tmp_path):
    """Truth with markup in its names, a perfect prediction, and one with errors."""
    classes = [{**c, "name": MARKUP} if c["name"] == "car" else c for c in CLASSES]
    faulty = [*BACKGROUND, THINGS[0], (9, 30, 82, 2, 94, 14)]
    paths = [
        write_dataset(tmp_path / name, [scene, STREET], classes)
        for name, scene in (("truth", STREET), ("good", STREET), ("bad", faulty))
    ]
    for path in paths[1:]:
        edit_json(path, lambda content: [s.update(score=0.9) for s in segments_of(content)])
    for path in paths:
        edit_json(path, lambda content: content["images"][0].update(file_name=PHOTO))
    (tmp_path / "truth/images/1.jpg").rename(tmp_path / "truth/images" / PHOTO)
    return paths


def report_flags(truth):
    return "--images", truth.parent / "images", "--report", truth.parent.parent / "report"


def in_browser(page, tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("needs Chromium")
    probed = tmp_path / "probed.html"
    probed.write_text(page.read_text() + PROBE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=1280,900"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    run = subprocess.run([chromium, *flags, probed.as_uri()], capture_output=True, timeout=120)
    return json.loads(unescape(run.stdout.decode().split("SEEN")[1]))


def test_the_page_works_offline_in_a_browser_and_names_stay_text(files, tmp_path):
    truth, good, bad = files
    command("compare", good, bad, "--gt", truth, *report_flags(truth))
    seen = in_browser(tmp_path / "report/report.html", tmp_path)
    assert seen["title"].startswith("Panoptic report")
    assert seen["names"] == ["person", MARKUP, "sky", "road"]
    assert PHOTO in seen["headings"]
    assert seen["ascending"] == sorted(seen["ascending"], key=float) == seen["descending"][::-1]
    assert seen["ascending"] != seen["descending"]
    # The worst image, the same as the most changed, and one missing-label candidate.
    assert (seen["images"], seen["broken"]) == (4 + 6 + 1, 0)
    assert seen["bars"] > 0
    assert (seen["requests"], seen["overflows"]) == (0, False)


def test_one_models_page_refers_to_nothing_outside_itself(files, tmp_path):
    truth, _, bad = files
    command("evaluate", truth, bad, *report_flags(truth))
    page = (tmp_path / "report/report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "<img src=x" not in page
    assert "1 confident false positives" in page


@pytest.mark.parametrize(("scene", "classes"), [(BACKGROUND, CLASSES[:2]), ([], CLASSES)])
def test_a_dataset_without_things_gets_a_page(tmp_path, scene, classes):
    truth = write_dataset(tmp_path / "truth", [scene], classes)
    command("compare", truth, truth, "--gt", truth, *report_flags(truth))
    assert "No image has an error" in (tmp_path / "report/report.html").read_text()


def test_a_report_needs_photographs_and_replaces_no_page_of_the_users(files, tmp_path):
    truth, good, _ = files
    (truth.parent / "images").rename(tmp_path / "moved")
    assert "--images" in failure("evaluate", truth, good, "--report", tmp_path / "report")
    (tmp_path / "moved").rename(truth.parent / "images")
    (tmp_path / "report").mkdir()
    (tmp_path / "report/report.html").write_text("mine")
    assert "not written by" in failure("evaluate", truth, good, *report_flags(truth))
    assert (tmp_path / "report/report.html").read_text() == "mine"


def test_the_table_and_the_page_show_amodal_scores(tmp_path, capsys):
    def run_lengths(x0, x1):
        mask = np.zeros((64, 96), np.uint8, order="F")
        mask[10:50, x0:x1] = 1
        return {"size": [64, 96], "counts": coco_mask.encode(mask)["counts"].decode()}

    # The person is 40 wide and half hidden. The prediction reaches 5 of those 20 columns.
    predicted = write_dataset(tmp_path, [[(1, 20, 0, 10, 20, 50), (2, 30, 20, 10, 60, 50)]])
    guess = {"amodal_mask": run_lengths(0, 25), "hidden_by": [2]}
    edit_json(predicted, lambda content: segments_of(content)[0].update(guess))
    things = [(20, (0, 20), (0, 40)), (30, (20, 60), (20, 60))]
    annotations = [
        {"id": id_, "image_id": 1, "category_id": id_}
        | {"visible_mask": run_lengths(*seen), "segmentation": run_lengths(*whole)}
        for id_, seen, whole in things
    ]
    truth = tmp_path / "truth.json"
    truth.write_text(json.dumps(json.loads(predicted.read_text()) | {"annotations": annotations}))
    command("evaluate", truth, predicted, "--report", tmp_path / "report")
    assert re.search(r"hidden part +25\.0", capsys.readouterr().out)
    assert "hidden part</td><td>25.0<" in (tmp_path / "report/report.html").read_text()
