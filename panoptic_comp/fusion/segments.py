"""The last step of both mergers: from what each run of pixels went to, to a Panoptic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from panoptic_comp.fusion.run_lengths import paint
from panoptic_comp.structures import VOID, Panoptic, Segment, Size


def number_segments(
    owners: np.ndarray,
    lengths: np.ndarray,
    candidates: Sequence[Segment],
    min_stuff_area: float,
    size: Size,
    original_size: Size,
) -> Panoptic:
    """Give ids to the candidates that own pixels. Small stuff becomes void.

    Args:
        owners: each run's index in `candidates`, or a higher number for void.
        candidates: things have a score, and stuff has none.
        min_stuff_area: in pixels of the original image.
    """
    least_stuff = max(1, min_stuff_area * size[0] * size[1] / (original_size[0] * original_size[1]))
    areas = np.bincount(owners, lengths, minlength=len(candidates))
    ids = np.full(len(areas), VOID, dtype=np.int32)
    segments: list[Segment] = []
    for index in np.flatnonzero(areas[: len(candidates)]).tolist():
        if candidates[index].score is not None or areas[index] >= least_stuff:
            ids[index] = len(segments) + 1
            segments.append(replace(candidates[index], id=len(segments) + 1))
    return Panoptic(paint(ids[owners], lengths, size, original_size), tuple(segments))
