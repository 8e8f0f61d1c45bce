"""The comparison's tables, with intervals from a paired bootstrap over the images."""

from collections.abc import Mapping

from panoptic_comp.evaluation.comparison import compare
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.quality import group_scores

Pairs = Mapping[str, tuple[DatasetScores, DatasetScores]]
_EQUAL, _GAIN = "recall_at_equal_FP", "{difference:+.1f} ({low:+.1f} to {high:+.1f})"


def levels(models: Mapping[str, DatasetScores]) -> str:
    rows = ["| Model | PQ | Things | Stuff | Recall | Crowded recall | False things |"]
    rows.append("|---" * 7 + "|")
    for name, scores in models.items():
        totals = group_scores(scores.counts(scores.once_each()), scores.categories)
        figures = [totals[key] for key in ("PQ", "PQ_th", "PQ_st", "recall_th")]
        figures.append(scores.recalls(scores.once_each())["crowded"])
        cells = " | ".join(f"{figure:.1f}" for figure in figures)
        rows.append(f"| {name} | {cells} | {totals['FP_th']} |")
    return "\n".join(rows)


def gains(pairs: Pairs) -> str:
    """Of the second of each pair over the first."""
    columns = {"PQ": ("overall", "PQ"), "Thing PQ": ("overall", "PQ_th")}
    columns["Recall at equal FP"] = _EQUAL, "all"
    columns["Crowded recall at equal FP"] = _EQUAL, "crowded"
    return _differences(pairs, columns, _GAIN)


def occlusion_gains(pairs: Pairs, with_levels: bool = False) -> str:
    """The same for things alone, with the recall of each hard group at equal false positives."""
    groups = {"Alone": "pure", "Crowded": "crowded", "Over 40% covered": "covered_40_100"}
    columns = {"Thing PQ": ("overall", "PQ_th"), "Recall": (_EQUAL, "all")}
    columns |= {name: (_EQUAL, group) for name, group in {**groups, "Split": "split"}.items()}
    return _differences(pairs, columns, "{A:.1f} to {B:.1f}: " * with_levels + _GAIN)


def _differences(pairs: Pairs, columns: Mapping[str, tuple[str, str]], form: str) -> str:
    rows = [f"| | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    for name, pair in pairs.items():
        result = compare(*pair)
        cells = (form.format(**result[section][key]) for section, key in columns.values())
        rows.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(rows)
