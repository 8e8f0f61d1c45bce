"""The words that tables and pages use for the keys of the results."""

from collections.abc import Mapping
from typing import Any

LABELS = {
    "PQ_th": "PQ, things",
    "PQ_st": "PQ, stuff",
    "TP_th": "True positives, things",
    "FN_th": "False negatives, things",
    "FP_th": "False positives, things",
    "recall_th": "Recall, things",
    "all": "All things",
    "pure": "Pure: alone in its box",
    "type_I": "Type I: with its own class",
    "type_II": "Type II: with another class",
    "covered_0_5": "Box covered 0-5%",
    "covered_5_20": "Box covered 5-20%",
    "covered_20_40": "Box covered 20-40%",
    "covered_40_100": "Box covered over 40%",
    "crowded": "Crowded: over 20%",
    "whole": "In one piece",
    "split": "Split into pieces",
    "wrong_class": "wrong class",
    "poor_mask": "poor mask",
    "not_found": "not found",
}

_AMODAL_LABELS = {
    "things": "True things with a known whole mask",
    "matched": "Of those, found",
    "IoU": "Mean IoU of the whole mask",
    "visible_IoU": "The same with no completion",
    "hidden_IoU": "Mean IoU of the hidden part",
    "pairs": "True pairs of found things, one hiding the other",
    "order": "Of those, % in the right order",
    "order_reversed": "Of those, % reversed",
}


def label(key: str) -> str:
    return LABELS.get(key, key)


def amodal_rows(*results: Mapping[str, Any]) -> list[list[Any]]:
    """Each amodal score's label, then its value in each of the results."""
    return [
        [text, *(one.get("amodal", {}).get(key) for one in results)]
        for key, text in _AMODAL_LABELS.items()
    ]


def number(value: str | float | None, sign: str = "") -> str:
    """Counts are whole, and scores have one decimal."""
    if value is None or isinstance(value, str):
        return "-" if value is None else value
    return f"{value:{sign}.1f}" if isinstance(value, float) else f"{value:{sign}d}"


def interval(row: Mapping[str, Any]) -> str:
    kind = round if isinstance(row["difference"], int) else float
    return f"{number(kind(row['low']), '+')} to {number(kind(row['high']), '+')}"


def significance(row: Mapping[str, Any]) -> str:
    if row["within_noise"]:
        return "within noise"
    return "B is higher" if row["low"] > 0 else "B is lower"
