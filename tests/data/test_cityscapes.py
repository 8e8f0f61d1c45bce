import json
from pathlib import Path

import numpy as np
import pytest
from cityscapesscripts.evaluation.evalPanopticSemanticLabeling import evaluatePanoptic
from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic
from PIL import Image

from panoptic_comp import train
from panoptic_comp.data.labels import Source, read_panoptic
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.structures import Panoptic
from tests.helpers import TINY, edit_json, evaluate_files

# Every bare label (so: stuff, crowds, ignored classes), and instances, also of ignored classes.
IDS = [*range(34), *(label * 1000 + n for label in range(24, 34) for n in range(2))]


@pytest.fixture
def root(tmp_path):
    """A made-up Cityscapes, with the official script's conversion beside it."""
    rng = np.random.default_rng(0)
    root = tmp_path / "cityscapes"
    for split, city in [("val", "ulm"), ("val", "bonn"), ("train", "jena")]:
        cells = np.append(IDS, rng.choice(IDS, 72 - len(IDS)))
        ids = np.kron(rng.permutation(cells).reshape(6, 12), np.ones((12, 12))).astype(np.uint16)
        photo = rng.integers(0, 255, (*ids.shape, 3), dtype=np.uint8)
        for kind, suffix, pixels in [("gtFine", "_instanceIds", ids), ("leftImg8bit", "", photo)]:
            folder = root / kind / split / city
            folder.mkdir(parents=True)
            Image.fromarray(pixels).save(folder / f"{city}_000001_000019_{kind}{suffix}.png")
    convert2panoptic(str(root / "gtFine"), str(root), setNames=["val"])
    return root


def test_the_reader_agrees_with_the_official_conversion(root):
    ours = Source(root / "gtFine/val").read()
    official = Source(root / "cityscapes_panoptic_val.json").read()
    assert ours.categories == official.categories
    assert len(ours.records) == 2
    for our_record, official_record in zip(ours.records, official.records, strict=True):
        our, their = read_panoptic(our_record), read_panoptic(official_record)
        assert our_record["image_id"] == official_record["image_id"]
        assert our_record["file_name"] == official_record["file_name"]
        assert Path(official_record["file_name"]).is_file()
        assert np.array_equal(our.ids, their.ids)
        assert our.segments == their.segments
        assert sum(segment.is_crowd for segment in our.segments) == 8


def test_pq_agrees_with_the_official_evaluation(root):
    truth = Source(root / "gtFine/val").read()
    path = root / "pred.json"
    writer = PanopticWriter(path, truth.categories)
    for record, shift in zip(truth.records, (2, 5), strict=True):
        image = read_panoptic(record)
        shifted = Panoptic(np.roll(image.ids, shift, axis=1), image.segments)
        writer.add(record["image_id"], f"{shift}.png", shifted)
    writer.finish()
    edit_json(path, lambda content: content.pop("images"))

    converted = root / "cityscapes_panoptic_val"
    evaluatePanoptic(f"{converted}.json", converted, path, root / "pred", root / "official.json")
    official = json.loads((root / "official.json").read_text())
    ours = evaluate_files(Source(root / "gtFine/val"), path)
    assert 10 < ours["PQ"] < 90
    for suffix, group in [("", "All"), ("_th", "Things"), ("_st", "Stuff")]:
        assert ours[f"PQ{suffix}"] == pytest.approx(100 * official[group]["pq"], abs=1e-9)


def test_training_reads_gtfine_under_the_builtin_names(root, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(root.parent))
    names = ["DATASETS.TRAIN", ("panoptic_comp_cityscapes_train",)]
    names += ["DATASETS.TEST", ("panoptic_comp_cityscapes_val",)]
    train("cpu/demo.yaml", [*TINY, *names, "OUTPUT_DIR", root / "run"])
    results = json.loads((root / "run/results.json").read_text())
    assert results["TP_th"] + results["FN_th"] == 2 * 16
