"""Comparing two runs or result files."""

from pathlib import Path
from typing import Any, NamedTuple

from panoptic_comp.data.labels import Source
from panoptic_comp.evaluation.comparison import compare
from panoptic_comp.evaluation.result_files import ScoredFile, score_files
from panoptic_comp.runs.saved_predictions import predictions_of, truth_of


class Comparison(NamedTuple):
    files: list[ScoredFile]
    differences: dict[str, Any]


def compare_models(first: Path, second: Path, truth: Source | None = None) -> Comparison:
    """Without `truth`, that of the runs' own evaluations is used."""
    truth = truth or truth_of(first, second)
    files = score_files(truth, [predictions_of(model) for model in (first, second)])
    return Comparison(files, compare(files[0].scores, files[1].scores))
