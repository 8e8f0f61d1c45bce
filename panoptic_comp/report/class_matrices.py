"""The class occlusion matrices, as in figure 1 of Chen et al. 2019."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from panoptic_comp.files import replacing

if TYPE_CHECKING:
    from panoptic_comp.fusion.orders import ClassPriors

# More classes would be unreadable, so those with the most pairs are shown.
_MAX_CLASSES = 80
_ORDERS = {"row is behind": "#3b6ea5", "not sure": "#eeeeee", "row is in front": "#f2a93b"}
_DIFFERENCES = {
    "in neither": "#eeeeee",
    "only in SM": "#c0392b",
    "only in FM": "#76b7b2",
    "in front in both": "#f2a93b",
}


def write_class_matrices(path: Path, names: Sequence[str], priors: ClassPriors | None) -> None:
    figure = _matrices(names, priors) if priors else _no_pairs()
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)


def _matrices(names: Sequence[str], priors: ClassPriors) -> Figure:
    pairs = priors.counts.sum(0) + priors.counts.sum(1)
    shown = np.argsort(-pairs, kind="stable")[: np.count_nonzero(pairs)][:_MAX_CLASSES]
    shown = shown[np.argsort(-priors.ranks[shown], kind="stable")]
    cells = np.ix_(shown, shown)
    statistical, fitted = priors.statistical_matrix()[cells], priors.fitted_matrix()[cells]
    panels = {
        "Statistical matrix (SM)": (statistical + 1, _ORDERS),
        "Fitted matrix (FM)": (fitted + 1, _ORDERS),
        "Difference": ((statistical > 0) + 2 * (fitted > 0), _DIFFERENCES),
    }
    side = max(4.5, 1.5 + 0.14 * len(shown))
    figure = Figure((3 * side, side + 1), layout="constrained")
    figure.suptitle(f"Which class is in front, from {priors.counts.sum()} occlusion pairs")
    labels = [names[index][:24] for index in shown]
    for axes, (title, (values, legend)) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        colors = ListedColormap(list(legend.values()))
        axes.imshow(values, cmap=colors, vmin=0, vmax=len(legend) - 1)
        axes.set_xticks(range(len(shown)), labels, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(shown)), labels, fontsize=8, parse_math=False)
        axes.set_title(title, pad=22)
        axes.legend(
            handles=[Patch(color=color, label=label) for label, color in legend.items()],
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=len(legend),
            borderaxespad=0,
            columnspacing=1,
            handlelength=1,
            fontsize=8,
            frameon=False,
        )
    return figure


def _no_pairs() -> Figure:
    figure = Figure((6, 1.5))
    figure.text(0.5, 0.5, "No occlusion pair of two classes was found.", ha="center", va="center")
    return figure
