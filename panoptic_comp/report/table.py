"""Scores as text."""

from collections.abc import Mapping
from typing import Any

_COLUMNS = ("PQ", "SQ", "RQ", "TP", "FP", "FN", "recall", "mIoU")


def format_results(results: Mapping[str, Any]) -> str:
    """The classes that occur, then the totals, in percent."""
    classes = [
        (entry["name"], [entry[column] for column in _COLUMNS])
        for entry in results["per_class"].values()
        if entry["PQ"] is not None
    ]
    groups = [
        (name, [results[column + suffix] for column in _COLUMNS])
        for name, suffix in (("All", ""), ("Things", "_th"), ("Stuff", "_st"))
    ]
    width = max(len(name) for name, _ in classes + groups)
    header, *rows = [
        name.ljust(width) + "".join(_cell(value).rjust(8) for value in values)
        for name, values in [("", list(_COLUMNS)), *classes, *groups]
    ]
    lines = [header, *rows[: len(classes)], "-" * len(header), *rows[len(classes) :]]
    for prefix, label in (("", "AP"), ("visible_", "Visible-mask AP")):
        if f"{prefix}box_AP" in results:
            box, mask = (_cell(results[f"{prefix}{kind}_AP"]) for kind in ("box", "mask"))
            lines.append(f"{label}: box {box}, mask {mask}")
    return "\n".join(lines)


def _cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if isinstance(value, float) else str(value)
