"""Add each thing's hidden extent, and who hides whom, to panoptic files."""

import argparse
import logging
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

from panoptic_comp.commands.label_arguments import LABELS_HELP, add_kinds, add_split, source_of
from panoptic_comp.completion import Completer
from panoptic_comp.data.coco_json import image_key
from panoptic_comp.data.dataset import Dataset, Record
from panoptic_comp.data.formats import LabelPath
from panoptic_comp.data.formats.coco_panoptic import own_categories, read_predictions
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic
from panoptic_comp.errors import UserError
from panoptic_comp.inference.output_folder import OutputFolder, check_out_of_the_way
from panoptic_comp.inference.pipeline import threaded_map
from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.runs.folder import CONFIG

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", type=Path, metavar="PANOPTIC.json", help=f"any model's results, or {LABELS_HELP}")
    add("--out", required=True, type=Path, metavar="DIR")
    add("--images", type=Path, metavar="DIR", help="the photographs, to draw overlays on")
    add("--model", type=Path, metavar="RUN", help="a run's folder, or an .onnx file")
    add("--masks", dest="gt_masks", type=Path, metavar="DIR", help="the PNGs, if kept elsewhere")
    add("--dataset", type=Path, metavar="LABELS", help="for results that list no images or classes")
    add_split(parser)
    add_kinds(parser)


def run(args: argparse.Namespace) -> None:
    dataset = _read(args)
    inputs = [args.labels, args.images, args.dataset, dataset.masks]
    inputs += [Path(r["pan_seg_file_name"]) for r in dataset.records if "pan_seg_file_name" in r]
    check_out_of_the_way([path.resolve() for path in inputs if path], args.out)
    photographed = _photographed(dataset, args.images) if args.images else set()
    completer, categories = _load(args.model), dataset.categories
    names = {record["image_id"]: record["name"] for record in dataset.records}

    def complete(record: Record) -> int:
        panoptic, overlay = read_panoptic(record), None
        amodal = completer(panoptic, categories)
        if record["image_id"] in photographed:
            overlay = draw_overlay(read_labelled_photo(record), panoptic, categories, amodal=amodal)
        folder.add(record["image_id"], panoptic, amodal, overlay)
        return panoptic.ids.size

    with (
        OutputFolder(args.out, categories, names) as folder,
        closing(threaded_map(complete, dataset.records, int)) as done,
    ):
        for _ in tqdm(done, "Completing", len(names), unit="image"):
            pass


def _read(args: argparse.Namespace) -> Dataset:
    """Labels in any form, or results in COCO's bare form, which has only annotations."""
    file = LabelPath(args.labels)
    is_bare = file.is_json and not (
        isinstance(file.content, dict) and file.content.keys() >= {"images", "categories"}
    )
    if not (is_bare or args.dataset):
        return source_of(args, args.labels).read()
    categories, listed = own_categories(file), {}
    if args.dataset:
        known = source_of(args, args.dataset).read_images()
        categories = known.categories
        listed = {image_key(record["image_id"]): record for record in known.records}
    elif categories is None or args.images:
        raise UserError(
            f"{args.labels} does not list both its images and its classes. Name the labels that "
            "it was predicted for with --dataset."
        )
    results = read_predictions(file, categories, args.gt_masks)
    records = []
    for record in results.records:
        image = listed.get(image_key(record["image_id"]))
        if listed and image is None:
            raise UserError(
                f"{args.labels} has image {record['image_id']}, which {args.dataset} lacks. Name "
                "the labels that it was predicted for."
            )
        name = record["name"] or Path(record["pan_seg_file_name"]).name
        kept = (
            {key: image[key] for key in ("name", "file_name", "height", "width")} if image else {}
        )
        records.append({**record, "name": name, **kept})
    return Dataset(results.categories, records)


def _photographed(dataset: Dataset, images: Path) -> set[object]:
    """The ids of the images whose photographs are there. Completion itself needs none."""
    found = {r["image_id"] for r in dataset.records if Path(r["file_name"]).is_file()}
    if not found:
        raise UserError(
            f"{images} has none of the photographs, such as {dataset.records[0]['name']}. Give "
            "their folder, or leave --images out."
        )
    if missing := len(dataset.records) - len(found):
        logger.warning("%d image(s) have no photograph in %s, and get no overlay.", missing, images)
    return found


def _load(model: Path | None) -> Completer:
    if model and model.suffix.lower() == ".onnx":
        from panoptic_comp.inference.onnx_model import OnnxModel

        return OnnxModel(model).completer
    # Only this branch needs torch.
    from panoptic_comp.completion.network import FILE_NAME, load_completer

    if model is None or model == Path("starter"):
        return load_completer()
    if not (model / FILE_NAME).is_file():
        if not (model / CONFIG).is_file():
            raise UserError(f"{model} is not a run's folder. Check the path, or leave --model out.")
        logger.info("%s has no completion model of its own, so the shipped one is used.", model)
    return load_completer(model)
