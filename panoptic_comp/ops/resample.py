"""Bilinear reading of maps, and pasting of masks.

Positions are continuous: cell i spans i to i + 1.
Shapes: N masks of m cells a side, read at H rows `ys` and W columns `xs`.
"""

from panoptic_comp.ops.arrays import Array, arange, integers, namespace, take


def centres(start: int, stop: int, like: Array) -> Array:
    return arange(start, stop, like) + 0.5


def resample(maps: Array, ys: Array, xs: Array) -> Array:
    """(..., H, W) from (..., h, w) maps. Past the outer cells' centres, values repeat."""
    # Columns are the slow direction, so they are read before the rows multiply.
    return _read(_read(maps, xs, -1), ys, -2)


def paste(masks: Array, boxes: Array, ys: Array, xs: Array, fades: bool = False) -> Array:
    """Stretch (..., N, m, m) masks over their (..., N, 4) boxes, with zeros all around.

    Args:
        ys, xs: (H,) and (W,), or a row of positions for each mask.
        fades: values fall to 0 across the box's edge, as in Detectron2. Otherwise they stay level
            up to the edge, as in UPSNet.

    Returns:
        (..., N, H, W).
    """
    rows = _weights(boxes[..., 1:2], boxes[..., 3:4], ys, masks.shape[-2], fades)
    columns = _weights(boxes[..., 0:1], boxes[..., 2:3], xs, masks.shape[-1], fades)
    return rows @ masks @ columns.swapaxes(-1, -2)


def inside(boxes: Array, ys: Array, xs: Array) -> Array:
    """(..., N, H, W): whether each position is in each of the (..., N, 4) boxes."""
    rows = (ys >= boxes[..., 1:2]) & (ys < boxes[..., 3:4])
    columns = (xs >= boxes[..., 0:1]) & (xs < boxes[..., 2:3])
    return rows[..., :, None] & columns[..., None, :]


def _weights(low: Array, high: Array, positions: Array, cells: int, fades: bool) -> Array:
    """(..., N, positions, cells) interpolation weights."""
    places = (positions - low) * (cells / (high - low).clip(min=1e-6))
    if not fades:
        # A position outside the box is sent to where it is over a cell from any centre.
        is_inside = (positions >= low) & (positions < high)
        places = namespace(low).where(is_inside, places.clip(0.5, cells - 0.5), -1)
    return (1 - abs(places[..., None] - centres(0, cells, low))).clip(min=0)


def _read(maps: Array, positions: Array, axis: int) -> Array:
    last = maps.shape[axis] - 1
    index = (positions - 0.5).clip(0, last)
    before = integers(index)
    start, change = take(maps, before, axis), take(maps, (before + 1).clip(max=last), axis)
    change -= start
    change *= (index % 1).reshape(-1, *[1] * (-1 - axis))
    change += start
    return change
