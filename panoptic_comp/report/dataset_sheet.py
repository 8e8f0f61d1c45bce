"""What `check` shows: faults, class counts, and a sheet of labelled photographs."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from panoptic_comp.data.checks import Findings, Leak
from panoptic_comp.data.dataset import Dataset
from panoptic_comp.data.labels import read_labelled_photo, read_panoptic
from panoptic_comp.files import replacing, write_text
from panoptic_comp.report.overlay import draw_overlay, label_font

_MAX_LEAKS_SHOWN = 10
_COLUMNS, _MAX_TILES = 4, 12
_TILE, _CAPTION, _GAP = 512, 22, 6


def format_findings(findings: Findings) -> str:
    categories, problems = findings.sound.categories, findings.problems
    width = max(map(len, [*categories.names, "class"]))
    lines = [f"{'class':{width}}   kind   images segments   crowds"]
    for index, (name, counts) in enumerate(zip(categories.names, findings.counts, strict=True)):
        kind = "thing" if categories.is_thing(index) else "stuff"
        lines.append(f"{name:{width}}  {kind}" + "".join(f"{count:9}" for count in counts))
    lines += [f"Note: {note}" for note in problems.notes]
    lines += [f"Problem: {error}" for error in problems.errors]
    lines.append(
        f"{len(findings.sound.records)} usable image(s), {len(problems.errors)} problem(s), "
        f"{len(problems.notes)} note(s)."
    )
    return "\n".join(lines)


def report_leaks(leaks: Sequence[Leak], listing: Path) -> str:
    """`listing` gets every pair, and the text has the first few."""
    lines, rows = [], []
    for leak in leaks:
        lines.append(
            f"Note: {len(leak.pairs)} of the {leak.total} {leak.split} images have a copy or near "
            f"copy in {leak.other}, so scores on {leak.split} will be too high. Keep all the "
            "copies of a photograph in one split."
        )
        lines += [f"  {name} is like {copy}" for name, copy in leak.pairs[:_MAX_LEAKS_SHOWN]]
        rows += [f"{leak.split}\t{name}\t{leak.other}\t{copy}\n" for name, copy in leak.pairs]
    write_text(listing, "".join(rows))
    return "\n".join([*lines, f"All the copies: {listing}"])


def write_sheet(dataset: Dataset, path: Path) -> Path:
    with replacing(path) as scratch:
        _draw_sheet(dataset).save(scratch, "JPEG", quality=90)
    return path


def _draw_sheet(dataset: Dataset) -> Image.Image:
    """Images from all through the dataset, as training sees their labels."""
    count = min(len(dataset.records), _MAX_TILES)
    records = [dataset.records[i * len(dataset.records) // count] for i in range(count)]
    tiles = [
        draw_overlay(read_labelled_photo(record), read_panoptic(record), dataset.categories, _TILE)
        for record in records
    ]
    step_x, step_y = _TILE + _GAP, max(tile.height for tile in tiles) + _CAPTION + _GAP
    size = min(count, _COLUMNS) * step_x + _GAP, -(-count // _COLUMNS) * step_y
    sheet = Image.new("RGB", size, "white")
    for index, (record, tile) in enumerate(zip(records, tiles, strict=True)):
        x, y = index % _COLUMNS * step_x + _GAP, index // _COLUMNS * step_y
        ImageDraw.Draw(sheet).text((x, y + 4), record["name"][-60:], "black", label_font(13))
        sheet.paste(tile, (x, y + _CAPTION))
    return sheet
