"""Scores as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from panoptic_comp.evaluation.occlusion import MISSES
from panoptic_comp.report.labels import amodal_rows, interval, label, number, significance

CLASS_COLUMNS = ("PQ", "SQ", "RQ", "TP", "FP", "FN", "recall", "mIoU")
_DIFFERENCE_COLUMNS = ("A", "B", "B - A", "95% interval", "")

Results = Mapping[str, Any]
Row = Sequence[Any]


def format_results(results: Results) -> str:
    """Occlusion, hidden parts, the classes that occur, then the totals, in percent."""
    classes = [
        [entry["name"], *(entry[column] for column in CLASS_COLUMNS)]
        for entry in results["per_class"].values()
        if entry["PQ"] is not None
    ]
    groups = [
        [name, *(results[column + suffix] for column in CLASS_COLUMNS)]
        for name, suffix in (("All", ""), ("Things", "_th"), ("Stuff", "_st"))
    ]
    lines = _aligned([["", *CLASS_COLUMNS], *classes, *groups])
    lines.insert(-len(groups), "-" * len(lines[0]))
    for prefix, name in (("", "AP"), ("visible_", "Visible-mask AP")):
        if f"{prefix}box_AP" in results:
            box, mask = (number(results[f"{prefix}{kind}_AP"]) for kind in ("box", "mask"))
            lines.append(f"{name}: box {box}, mask {mask}")
    return "\n".join([*_diagnosis(results), *_amodal(results), *lines])


def format_comparison(first: Results, second: Results, differences: Results) -> str:
    """The thesis's tables 4.5 (by class) and 4.3 (in all), and the occlusion groups."""
    by_class = [["Recall by class", "TP A", "TP B", "FN A", "FN B", *_DIFFERENCE_COLUMNS]]
    for id_, row in differences.get("class_recall", {}).items():
        a, b = first["per_class"][id_], second["per_class"][id_]
        by_class.append([a["name"], a["TP"], b["TP"], a["FN"], b["FN"], *_difference(row)])
    tables = [by_class] if len(by_class) > 1 else []
    if "amodal" in first and "amodal" in second:
        tables.append([["Hidden parts", "A", "B"], *amodal_rows(first, second)])
    for section, title in (
        ("occlusion_recall", "Recall by occlusion"),
        ("recall_at_equal_FP", f"Recall at {differences.get('equal_FP')} false positives"),
        ("overall", f"On {differences['images']} images"),
    ):
        rows = [
            [label(key), *_difference(row)] for key, row in differences.get(section, {}).items()
        ]
        tables += [[[title, *_DIFFERENCE_COLUMNS], *rows]] if rows else []
    text = "\n\n".join("\n".join(_aligned(table)) for table in tables)
    if "occlusion_recall" in differences and "equal_FP" not in differences:
        text += "\n\nRecall at equal false positives needs scores in both files."
    return text


def format_trials(trials: Sequence[Results]) -> str:
    """The steps of a calibration."""
    rows = [
        [
            trial["step"],
            f"{trial['PQ']:.2f}",
            f"{trial['gain']:+.2f}",
            f"{trial['low']:+.2f} to {trial['high']:+.2f}",
            "kept" if trial["kept"] else "left out",
        ]
        for trial in trials
    ]
    rows[0][2:] = ["", "", ""]
    return "\n".join(_aligned([["On held-out images", "PQ", "gain", "95% interval", ""], *rows]))


def _diagnosis(results: Results) -> list[str]:
    if not results["occlusion"]["all"]["count"]:
        return []
    rows = [
        [label(name), group["count"], group["recall"], group["SQ"], *group["misses"].values()]
        for name, group in results["occlusion"].items()
        if name != "all"
    ]
    lines = _aligned([["Occlusion", "count", "recall", "SQ", *map(label, MISSES)], *rows])
    if points := results["recall_at_FP"]:
        pairs = (f"{number(p['recall']['all'])} at {p['FP_per_image']:g}" for p in points)
        lines.append(f"Thing recall, by false positives allowed per image: {', '.join(pairs)}")
    if count := results["missing_labels"]["count"]:
        lines.append(f"{count} confident false positive(s) may be missing labels.")
    return [*lines, ""]


def _amodal(results: Results) -> list[str]:
    if "amodal" not in results:
        return []
    return [*_aligned([["Hidden parts", ""], *amodal_rows(results)]), ""]


def _difference(row: Results) -> Row:
    return [row["A"], row["B"], number(row["difference"], "+"), interval(row), significance(row)]


def _aligned(rows: Sequence[Row]) -> list[str]:
    cells = [[number(value) for value in row] for row in rows]
    alignment = ["left", *["right"] * (len(cells[0]) - 1)]
    table: str = tabulate(cells, tablefmt="plain", colalign=alignment, disable_numparse=True)
    return table.splitlines()
