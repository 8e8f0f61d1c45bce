"""The comparison's tables, with intervals from a paired bootstrap over the images."""

from collections.abc import Mapping

from panoptic_comp.evaluation.comparison import compare
from panoptic_comp.evaluation.image_scores import DatasetScores
from panoptic_comp.evaluation.quality import group_scores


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


def gains(pairs: Mapping[str, tuple[DatasetScores, DatasetScores]]) -> str:
    """Of the second of each pair over the first."""
    rows = ["| | PQ | Thing PQ | Recall at equal FP | Crowded recall at equal FP |"]
    rows.append("|---" * 5 + "|")
    for name, pair in pairs.items():
        result = compare(*pair)
        overall, equal = result["overall"], result["recall_at_equal_FP"]
        figures = overall["PQ"], overall["PQ_th"], equal["all"], equal["crowded"]
        cells = ("{difference:+.1f} ({low:+.1f} to {high:+.1f})".format(**f) for f in figures)
        rows.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(rows)
