"""A prediction's errors drawn over its photograph."""

import numpy as np
from PIL import Image

from panoptic_comp.evaluation.matching import match
from panoptic_comp.evaluation.occlusion import FOUND, MISSES, describe_things
from panoptic_comp.report.captions import Captions, edges
from panoptic_comp.report.labels import label
from panoptic_comp.report.overlay import OPACITY, fit_photo, fit_positions
from panoptic_comp.structures import Categories, Panoptic

# These two can be told apart with any colour vision.
MISSED_COLOR, FALSE_COLOR = (230, 97, 0), (0, 90, 200)


def draw_errors(
    photo: np.ndarray, truth: Panoptic, prediction: Panoptic, categories: Categories, long_side: int
) -> Image.Image:
    """On the greyed photograph, missed segments are filled and false ones are hatched."""
    photo = fit_photo(photo, long_side)
    pixels = (photo.mean(2, keepdims=True) * 0.5 + 115).repeat(3, 2)
    matching = match(truth, prediction)
    true, predicted = fit_positions(truth, photo), fit_positions(prediction, photo)
    missed = np.isin(true - 1, matching.missed)
    pixels[missed] = OPACITY * np.array(MISSED_COLOR) + (1 - OPACITY) * pixels[missed]
    pixels[missed & edges(true)] = 255
    stripes = np.indices(predicted.shape).sum(0) % 8 < 2
    is_false = np.isin(predicted - 1, matching.false_positives)
    pixels[is_false & (stripes | edges(predicted))] = FALSE_COLOR
    captions = Captions(Image.fromarray(pixels.astype(np.uint8)), true)
    things = describe_things(truth, prediction, matching, categories.num_things)
    for thing in things[things["miss"] != FOUND]:
        captions.add(thing["segment"] + 1, [label(MISSES[thing["miss"]])])
    return captions.picture
