"""Occlusion pairs, and the class priors that are fitted to them (Chen et al. 2019, 1.2.1)."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from panoptic_comp.data.occlusion_pairs import in_front, match_masks, overlapping
from panoptic_comp.fusion.orders import ClassPriors
from panoptic_comp.fusion.pasted_masks import PastedMasks
from panoptic_comp.structures import Panoptic

PAIR = np.dtype(
    [
        ("front", np.int64),  # class indices
        ("back", np.int64),
        ("smallness", np.float64),  # the log of the back mask's area over the front one's
    ]
)
# FM_size starts from this many imagined pairs of no class, in nine tenths of which the smaller mask
# is in front. They decide until real pairs outweigh them.
_IMAGINED_PAIRS = 10
# How freely FM_size's class ranks may leave 0, as scikit-learn's C.
_RANK_FREEDOM = 0.3
_DECIMALS = 3


def matched_masks(pasted: PastedMasks, truth: Panoptic, num_things: int) -> dict[int, np.ndarray]:
    """The (H, W) predicted masks that show a true thing, by its place in `truth.segments`."""
    positions = truth.positions(truth.ids).ravel()
    beneath = [positions[pasted.pixels(row)] for row in range(len(pasted.things))]
    places = match_masks(truth, num_things, pasted.classes.tolist(), beneath)
    masks = {}
    for row, place in enumerate(places.tolist()):
        if place:
            masks[place] = np.zeros(pasted.size, dtype=bool)
            masks[place].ravel()[pasted.pixels(row)] = True
    return masks


def find_pairs(masks: Mapping[int, np.ndarray], truth: Panoptic, min_overlap: float) -> np.ndarray:
    """The PAIRs among masks that are keyed by their thing's place in `truth.segments`, from 1."""
    if len(masks) < 2:
        return np.zeros(0, PAIR)
    is_contested = sum(masks.values(), np.zeros_like(truth.ids)) > 1
    contested = torch.from_numpy(np.stack([mask[is_contested] for mask in masks.values()]))
    owners = torch.from_numpy(truth.positions(truth.ids)[is_contested])
    places = torch.tensor(list(masks))
    areas = torch.tensor([np.count_nonzero(mask) for mask in masks.values()])
    is_pair = overlapping(contested, areas, min_overlap) & in_front(contested, places, owners)
    classes = truth.classes()[places.numpy() - 1]
    rows = [
        (classes[front], classes[back], np.log(int(areas[back]) / int(areas[front])))
        for front, back in is_pair.nonzero().tolist()
    ]
    return np.array(rows, dtype=PAIR)


def fit_priors(pairs: np.ndarray, num_things: int) -> ClassPriors | None:
    """None if no pair is of two classes."""
    pairs = pairs[pairs["front"] != pairs["back"]]
    if not len(pairs):
        return None
    counts = np.zeros((num_things, num_things), dtype=np.int64)
    np.add.at(counts, (pairs["front"], pairs["back"]), 1)
    one_hot = sparse.eye(num_things, format="csr")
    classes = one_hot[pairs["front"]] - one_hot[pairs["back"]]
    ranks = _fit_front_minus_back(classes, np.ones(len(pairs)), freedom=1.0)

    imagined = np.array([[1.0], [-1.0]])
    # Scaled up, so that the penalty that holds the ranks back leaves the size's weight free.
    scale = 10
    features = sparse.bmat(
        [[classes, scale * pairs["smallness"][:, None]], [None, scale * imagined]]
    )
    weights = np.append(np.ones(len(pairs)), _IMAGINED_PAIRS * np.array([0.9, 0.1]))
    both = _fit_front_minus_back(features, weights, _RANK_FREEDOM)
    size_weight = round(scale * float(both[-1]), _DECIMALS)
    return ClassPriors(counts, ranks.round(_DECIMALS), both[:-1].round(_DECIMALS), size_weight)


def _fit_front_minus_back(
    features: sparse.spmatrix, weights: np.ndarray, freedom: float
) -> np.ndarray:
    """A linear layer, trained on each pair in both orders."""
    model = LogisticRegression(C=freedom, fit_intercept=False, max_iter=1000)
    is_front = np.arange(2 * len(weights)) < len(weights)
    model.fit(sparse.vstack([features, -features]).tocsr(), is_front, np.tile(weights / 2, 2))
    return model.coef_[0]
