import re
import subprocess
import sys

import pytest
from PIL import Image

from tests.commands.helpers import command
from tests.data.helpers import box, write_instances, write_photo
from tests.helpers import BACKGROUND, REPO, STREET, edit_json, write_dataset


def check(labels):
    command("check", labels, "--images", labels.parent / "images", "--out", labels.parent / "out")


def test_a_sound_dataset_gets_counts_and_a_sheet(tmp_path, capsys):
    crowded = [*STREET, (7, 20, 82, 0, 90, 20), (8, 20, 90, 0, 96, 20, "crowd")]
    check(write_dataset(tmp_path, [STREET, BACKGROUND, crowded]))
    printed = capsys.readouterr().out
    assert re.search(r"person +thing +2 +3 +1\n", printed)
    assert "3 usable image(s), 0 problem(s)" in printed
    assert Image.open(tmp_path / "out/sample_overlays.jpg").width > 3 * 512


def test_every_problem_is_listed_with_its_file(tmp_path, capsys):
    labels = write_dataset(tmp_path, [STREET] * 6)
    (tmp_path / "images/1.jpg").unlink()
    (tmp_path / "labels/1.png").write_text("empty")
    Image.open(tmp_path / "labels/2.png").resize((48, 32), 0).save(tmp_path / "labels/2.png")
    edit_json(labels, lambda c: c["annotations"][2]["segments_info"][0].update(category_id=99))
    edit_json(labels, lambda c: c["annotations"][3]["segments_info"][0].pop("id"))
    edit_json(labels, lambda c: c["annotations"].pop(4))
    with pytest.raises(SystemExit, match="1"):
        check(labels)
    printed = capsys.readouterr().out
    for part in ("1.jpg", "1.png", "2.png is 48x32", "image 3: category_id 99", "image 4"):
        assert re.search(f"Problem: .*{part}", printed)
    assert "Note: 5.jpg: An image with no annotation" in printed
    assert "1 usable image(s), 5 problem(s), 1 note(s)" in printed


def test_a_rotation_that_the_size_cannot_settle_is_listed(labels, capsys):
    exif, path = Image.Exif(), labels.parent / "images/2.jpg"
    exif[0x0112] = 3
    Image.open(path).copy().save(path, exif=exif)
    check(labels)
    assert re.findall(r"Note: (\S+): It has an EXIF", capsys.readouterr().out) == ["2.jpg"]


def test_every_split_is_checked_and_copies_across_them_are_reported(tmp_path, capsys):
    for split, seeds in (("train", (0, 1)), ("valid", (2, 0))):
        names = [write_photo(tmp_path / split / f"{split}{seed}.jpg", seed).name for seed in seeds]
        write_instances(tmp_path / split / "labels.json", {1: "pig"}, [box(1, 0, 0, 9, 9)], names)
    command("check", tmp_path, "--out", tmp_path / "out")
    printed = capsys.readouterr().out
    assert printed.count("2 usable image(s), 0 problem(s)") == 2
    assert "1 of the 2 val images have a copy" in printed
    assert (tmp_path / "out/copies.tsv").read_text() == "val\tvalid0.jpg\ttrain\ttrain0.jpg\n"


def test_a_jpeg_file_that_is_cut_short_is_a_problem(labels, capsys):
    path = labels.parent / "images/2.jpg"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(SystemExit, match="1"):
        check(labels)
    assert re.search(r"Problem: .*2\.jpg.*truncated", capsys.readouterr().out)


def test_checking_and_scoring_need_neither_torch_nor_detectron2(labels):
    code = (
        "import sys; sys.modules.update(torch=None, detectron2=None);"
        "from panoptic_comp.commands import main; labels, out = sys.argv[1:];"
        "main(['check', labels, '--out', out]); main(['evaluate', labels, labels, '--report', out])"
    )
    out = labels.parent / "out"
    subprocess.run([sys.executable, "-c", code, labels, out], check=True, cwd=REPO)
    assert {path.name for path in out.iterdir()} == {"sample_overlays.jpg", "report.html"}
