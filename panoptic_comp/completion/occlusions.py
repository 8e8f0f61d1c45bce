"""Made-up occlusions: whole shapes laid over and under a subject, a batch at a time.

Every outline in a sample is pasted, so the network cannot learn to tell pastes from real contacts.

N: samples. L: layers of a sample, the subject first. S: the side of a crop.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from panoptic_comp.completion.crops import (
    BACKGROUND,
    OTHER_THING,
    OUTSIDE,
    SIDE,
    SUBJECT,
    UNKNOWN_CLASS,
    crop_size,
)
from panoptic_comp.completion.roughness import Roughness
from panoptic_comp.completion.shapes import BITMAP, BORDER, Layout, Shape, geometric_shapes

# The share of the samples in each band of hidden share. Hardly anything can be said of the last.
_BAND_BOUNDS = (0.02, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85)
_BAND_SHARES = (0.26, 0.1, 0.15, 0.19, 0.16, 0.09, 0.05, 1e-6)
_CANDIDATES = 3
# Candidates are measured on a smaller grid, since only some are then drawn in full.
_SKETCH_SIDE = 32
_NUM_GEOMETRIC = 200
_GEOMETRIC_WEIGHT = 0.1
_SQUARE = 0


class Samples(NamedTuple):
    planes: Tensor  # (N, CHANNELS, S, S)
    hidden: Tensor  # (N, S, S) bool: the subject's hidden part
    in_front: Tensor  # (N, S, S): 1 on what is in front of the subject, -1 behind it, 0 unknown

    @classmethod
    def join(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(*(torch.cat(fields) for fields in zip(*parts, strict=True)))

    def split(self, size: int) -> list["Samples"]:
        fields = (field.split(size) for field in self)
        return [Samples(*part) for part in zip(*fields, strict=True)]

    def to(self, device: str) -> "Samples":
        """On `device`, and with the types that the network and its loss take."""
        return Samples(
            self.planes.to(device).float(), self.hidden.to(device), self.in_front.to(device).float()
        )


class _Layers(NamedTuple):
    """Lengths are such that the subject's box has its centre at 0 and an area of 4."""

    shape: Tensor  # (N, L)
    centre: Tensor  # (N, L, 2)
    half_size: Tensor  # (N, L, 2); a negative width mirrors the shape
    angle: Tensor  # (N, L)
    depth: Tensor  # (N, L): positive in front of the subject
    is_present: Tensor  # (N, L)
    is_thing: Tensor  # (N, L): labelled as a thing
    is_stuff: Tensor  # (N, L): labelled as a segment of stuff; a layer that is neither is void


class Occlusions:
    """Draws samples from shapes and layouts, on `device` and with its own random numbers."""

    def __init__(
        self, shapes: Sequence[Shape], layouts: Sequence[Layout], device: str, seed: int = 0
    ) -> None:
        self.device = device
        self.rough_share = 0.5  # of the samples, which get outlines like a model's
        self.generator = torch.Generator(device).manual_seed(seed)
        rows = [*geometric_shapes(_NUM_GEOMETRIC), *sorted(shapes, key=lambda shape: shape.code)]
        self.bitmaps, self.codes, self.aspects, self.frames = self._columns(rows)
        by_class = sorted(layouts, key=lambda layout: layout.code)
        self.layout_codes, *self.layouts = self._columns(by_class)
        self.is_cut = (self.frames.abs() <= 1).any(1)
        self.is_geometric = torch.arange(len(rows), device=device) < _NUM_GEOMETRIC
        self.use(torch.ones_like(self.is_cut))

    def use(self, kept: Tensor) -> None:
        """From now on, draw only the `kept` shapes."""
        kept = kept & ~self.is_geometric
        # Common classes are drawn less often than they occur, and rare ones more.
        things = torch.bincount(self.layout_codes, minlength=int(self.codes.max()) + 1)
        weights = (
            kept * things[self.codes] ** 0.85 / torch.bincount(self.codes, kept.float())[self.codes]
        )
        weights = weights.nan_to_num(0).float()
        self.weights = (
            weights / weights.sum().clamp(min=1)
            + self.is_geometric * _GEOMETRIC_WEIGHT / _NUM_GEOMETRIC
        )
        # A shape that the frame has cut cannot lie in the middle of a sample.
        self.uncut = torch.where(self.is_geometric | (kept & ~self.is_cut))[0]

    def draw(self, count: int) -> tuple[Samples, Tensor]:
        """Samples, and the shape that is the subject of each."""
        layers, frames = self._arrange(_CANDIDATES * count)
        roughness = self._roughness(len(frames), self.rough_share)
        hidden_share, centre, size = self._measure(layers, frames, roughness)
        bands = torch.bucketize(hidden_share, self._tensor(_BAND_BOUNDS))
        drawn = F.one_hot(bands, len(_BAND_SHARES)).sum(0)
        weights = (self._tensor(_BAND_SHARES) / drawn)[bands]
        chosen = torch.multinomial(weights, count, generator=self.generator)
        layers = _Layers(*(field[chosen] for field in layers))
        roughness = Roughness(*(field[chosen] for field in roughness))
        samples = self._render(layers, frames[chosen], centre[chosen], size[chosen], roughness)
        return samples, layers.shape[:, 0]

    def batches(self, size: int) -> Iterator[Samples]:
        """Endless batches. Several are drawn at once, since drawing takes many small steps."""
        while True:
            yield from self.draw(4 * size)[0].split(size)

    def alone(self, shapes: Tensor) -> Tensor:
        """(N, CHANNELS, S, S): each shape as it was labelled, with nothing around it."""
        half_size = self._half_size(shapes)
        zeros = torch.zeros(len(shapes), 1, device=self.device)
        yes, centre = zeros == 0, 0 * half_size
        layers = _Layers(
            shapes[:, None], centre[:, None], half_size[:, None], zeros, zeros, yes, yes, ~yes
        )
        frames = self.frames[shapes] * half_size.repeat(1, 2)
        exact = self._roughness(len(shapes), 0)
        return self._render(layers, frames, centre, 2 * half_size, exact, noise=0).planes

    def _arrange(self, count: int) -> tuple[_Layers, Tensor]:
        """Layers, and the (N, 4) frames of their images."""
        shape = torch.multinomial(self.weights, count, True, generator=self.generator)[:, None]
        half_size = self._half_size(shape) * self._normal(0.07, count, 1, 2).exp()
        # Some samples are seen from above, where nothing is upright and lower is not nearer.
        from_above = self._chance(0.08, count, 1) | self.is_geometric[shape]
        angle = self._angles(from_above, 1) * ~self.is_cut[shape] * self._chance(0.8, count, 1)
        yes = torch.ones_like(from_above)
        subject = _Layers(shape, 0 * half_size, half_size, angle, 0 * angle, yes, yes, ~yes)
        extent = _extent(half_size, angle)

        has_stuff = self._chance(0.3, count, 1)
        groups = [
            subject,
            self._real_neighbours(subject, extent, from_above),
            self._random_neighbours(subject, extent, from_above),
            self._screens(extent, has_stuff),
            self._backdrops(has_stuff),
        ]
        layers = _Layers(*(torch.cat(fields, 1) for fields in zip(*groups, strict=True)))

        signs = self._tensor([-1, -1, 1, 1])
        gaps = self.frames[shape[:, 0]].abs()
        nearer = self._chance(0.06, count, 4)
        gaps = torch.where(nearer, gaps.minimum(self._uniform(0.3, 1.5, count, 4)), gaps)
        # The frame is drawn a little inside a cut shape, so that no seam shows between the two.
        gaps = torch.where(gaps == 1, 0.99, gaps)
        return layers, signs * gaps * extent[:, 0].repeat(1, 2)

    def _real_neighbours(self, subject: _Layers, extent: Tensor, from_above: Tensor) -> _Layers:
        """Things placed as they are around some labelled thing of the subject's class."""
        rows = self._pick(self.layout_codes, self.codes[subject.shape[:, 0]])
        codes, boxes, aspects, in_front = (field[rows] for field in self.layouts)
        count, width = codes.shape
        # That thing's box held only its visible part, so it stands for a part of the subject's.
        cuts = self._uniform(0, 0.7, count, 2, 2) * self._chance(0.35, count, 2, 2)
        centre, half_size = (cuts[:, :1] - cuts[:, 1:]) / 2, 1 - cuts.mean(1, keepdim=True)
        offsets = boxes[..., :2] + self._normal(0.12, count, width, 2)
        offsets[..., 0] *= self._signs(count, 1)
        centre = (centre + offsets * half_size) * extent
        half_size = boxes[..., 2:] * half_size * extent * self._uniform(1, 1.3, count, width, 1)

        options = self._uncut_like(codes[..., None].expand(-1, -1, 4))
        misfit = (self.aspects[options] / aspects[..., None]).log().abs()
        shape = options.gather(2, misfit.argmin(2, keepdim=True))[..., 0]
        scale = half_size.prod(2, keepdim=True).sqrt().clamp(min=1e-3)
        half_size = (half_size.clamp(min=1e-3) * scale * self._half_size(shape)).sqrt()
        is_present = (boxes[..., 2] > 0) & self._chance(0.9, count, width)
        return self._things(shape, centre, half_size, in_front.sigmoid(), is_present, from_above)

    def _random_neighbours(self, subject: _Layers, extent: Tensor, from_above: Tensor) -> _Layers:
        """Two things anywhere around: peers of the subject, as in a herd, or of any class."""
        count = len(extent)
        is_peer = self._chance(0.55, count, 2)
        shape = torch.where(
            is_peer, self._uncut_like(self.codes[subject.shape].expand(-1, 2)), self._any(count, 2)
        )
        is_copy = is_peer & ~self.is_cut[subject.shape] & self.is_geometric[subject.shape]
        shape = torch.where(is_copy & self._chance(0.5, count, 2), subject.shape, shape)
        scale = (self._normal(1, count, 2) * torch.where(is_peer, 0.25, 0.6)).exp()
        half_size = self._half_size(shape) * scale[..., None]
        direction = self._uniform(0, 2 * math.pi, count, 2)
        rise = torch.where(is_peer & ~from_above, 0.5, 1.0)
        offsets = torch.stack([direction.cos(), direction.sin() * rise], 2)
        centre = offsets * (extent + half_size) * self._uniform(0.25, 1.05, count, 2, 1)
        lower = (centre + half_size - extent)[..., 1] / extent[..., 1]
        in_front = torch.where(from_above, 0.5, 0.5 + 0.38 * (5 * lower).tanh())
        is_present = self._chance(0.35, count, 2)
        return self._things(shape, centre, half_size, in_front, is_present, from_above)

    def _things(
        self,
        shape: Tensor,
        centre: Tensor,
        half_size: Tensor,
        in_front: Tensor,
        is_present: Tensor,
        from_above: Tensor,
    ) -> _Layers:
        """`in_front` is a probability. Some of the things are of kinds that nobody labelled."""
        count, width = shape.shape
        depth = self._uniform(0.1, 1, count, width)
        depth = torch.where(self._chance(in_front, count, width), depth, -depth)
        half_size = half_size * torch.stack([self._signs(count, width), depth**0], 2)
        is_thing = self._chance(0.82, count, width)
        angle = self._angles(from_above, width)
        return _Layers(
            shape, centre, half_size, angle, depth, is_present, is_thing, is_thing & False
        )

    def _screens(self, extent: Tensor, has_stuff: Tensor) -> _Layers:
        """Two layers of stuff or void in front: a wall or a counter, and a pole or a rail."""
        count = len(extent)
        # Most walls hide the lower part of the subject, and most are level or plumb.
        quarters = torch.bucketize(self._uniform(0, 1, count, 2), self._tensor([0.56, 0.74, 0.82]))
        tilt = self._normal(1, count, 2) * torch.where(self._chance(0.6, count, 2), 0.08, 0.5)
        angle = quarters * math.pi / 2 + tilt
        outward = torch.stack([-angle.sin(), angle.cos()], 2)
        reach = (outward.abs() * extent).sum(2)
        edge = reach * self._uniform(-0.6, 0.9, count, 2)
        length = self._uniform(1.5, 5, count, 2) * extent.amax(2)
        thickness = reach * torch.stack(
            [self._uniform(0.7, 3, count), self._uniform(0.04, 0.4, count)], 1
        )
        is_straight = self._chance(0.5, count, 2)
        shape = torch.where(is_straight, _SQUARE, self._any(count, 2))
        length = torch.where(is_straight, length, 0.5 * length)
        centre = outward * (edge + thickness)[..., None] + self._normal(0.2, count, 2, 2) * extent
        chance = self._tensor([0.33, 0.06]) * torch.where(has_stuff, 0.45, 1.0)
        is_present = self._chance(chance, count, 2)
        is_thing = self._chance(0.2, count, 2)
        is_stuff = has_stuff & ~is_thing & self._chance(0.75, count, 2)
        half_size, depth = torch.stack([length, thickness], 2), self._uniform(0.1, 1, count, 2)
        return _Layers(shape, centre, half_size, angle, depth, is_present, is_thing, is_stuff)

    def _backdrops(self, has_stuff: Tensor) -> _Layers:
        """Two large layers behind: stuff, or a thing such as a bed or a bus."""
        count = len(has_stuff)
        shape = torch.where(self._chance(0.5, count, 2), _SQUARE, self._any(count, 2))
        half_size = self._uniform(1.5, 7, count, 2, 2)
        centre = half_size * self._uniform(-1.3, 1.3, count, 2, 2)
        is_thing = self._chance(0.05, count, 2)
        angle, depth = self._normal(0.2, count, 2), self._uniform(-1.9, -1, count, 2)
        is_stuff = has_stuff & ~is_thing
        return _Layers(
            shape, centre, half_size, angle, depth, is_thing | is_stuff, is_thing, is_stuff
        )

    def _roughness(self, count: int, share: float) -> Roughness:
        blur = self._uniform(0.7, 2.5, count) * self._chance(share, count)
        return Roughness(
            blur, self._uniform(0.45, 0.68, count), self._normal(0.12, count, 2, 14, 14)
        )

    def _measure(
        self, layers: _Layers, frames: Tensor, roughness: Roughness
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Roughly, the subject's hidden share, and its visible box's centre and size."""
        size = 2 * _extent(layers.half_size[:, 0], layers.angle[:, 0])
        points = self._points(0 * size, size, _SKETCH_SIDE)
        coverage = self._coverage(layers, points)
        whole = (coverage[:, 0] > 0.5) & _inside(frames, points)
        visible = whole & ((coverage * (layers.depth > 0)[..., None, None]).amax(1) <= 0.5)
        hidden_share = 1 - visible.sum((1, 2)) / whole.sum((1, 2)).clamp(min=1)
        # The box must fit the rough mask, or its slack would give the roughness away.
        visible = roughness._replace(waves=0 * roughness.waves).apply(visible[:, None])[:, 0]
        used = torch.stack([visible.any(1), visible.any(2)], 1)
        low, high = points.where(used, 99).amin(2), points.where(used, -99).amax(2)
        return hidden_share, (low + high) / 2, (high - low).clamp(min=0) + size / _SKETCH_SIDE

    def _render(
        self,
        layers: _Layers,
        frames: Tensor,
        centre: Tensor,
        size: Tensor,
        roughness: Roughness,
        noise: float = 1,
    ) -> Samples:
        count, width = layers.shape.shape
        crop_width, crop_height = crop_size(*size.unbind(1))
        mirror = torch.where(self._chance(0.5 * noise, count), -1, 1)
        points = self._points(centre, torch.stack([crop_width * mirror, crop_height], 1), SIDE)
        coverage, inside = self._coverage(layers, points), _inside(frames, points)
        covered = (coverage > 0.5) & inside[:, None]
        # Labels often leave a seam of void along the outline of the thing in front.
        has_seam = self._chance(0.25 * noise, count, 1) & (layers.depth > 0) & layers.is_thing
        hiding = coverage > torch.where(has_seam, 0.02, 0.5)[..., None, None]
        back_to_front = layers.depth.argsort(1)
        ranks = back_to_front.argsort(1).to(torch.uint8)
        top_rank = (hiding.view(torch.uint8) * ranks[..., None, None]).amax(1).long()
        top = back_to_front.gather(1, top_rank.flatten(1)).view_as(top_rank)
        is_labelled = covered.gather(1, top[:, None])[:, 0]
        hidden = covered[:, 0] & (top > 0)
        is_thing = is_labelled & layers.is_thing.gather(1, top.flatten(1)).view_as(top)
        masks = torch.stack([is_thing & (top == 0), is_thing & (top > 0)], 1)
        subject, others = (roughness.apply(masks) & inside[:, None]).unbind(1)
        is_labelled = subject | (is_labelled & ~is_thing) | (masks[:, 1] & others)
        top = top * ~subject
        # What the rough mask misses counts as hidden only where it leads to the hidden part.
        hidden = (
            (F.max_pool2d(hidden[:, None].float(), 5, 1, 2)[:, 0] > 0) & covered[:, 0] & ~subject
        )

        def painted(values: Tensor) -> Tensor:
            return values.gather(1, top.flatten(1)).view_as(top) * is_labelled

        numbers = torch.arange(1, width + 1, device=self.device)
        roles = torch.where(layers.is_thing, OTHER_THING, BACKGROUND).where(numbers > 1, SUBJECT)
        roles = painted(roles).where(inside, OUTSIDE)
        segments = painted(numbers * (layers.is_thing | layers.is_stuff))
        planes = torch.stack([roles, segments, painted(self._classes(layers, noise))], 1).float()
        overlaps = (covered & covered[:, :1]).view(torch.uint8).amax((2, 3))
        in_front = painted(layers.depth.sign() * overlaps * layers.is_thing)
        return Samples(planes, hidden, in_front)

    def _classes(self, layers: _Layers, noise: float) -> Tensor:
        """(N, L). Some classes are withheld or wrong, so that the network does without them."""
        count, width = layers.shape.shape
        codes = self.codes[layers.shape]
        is_wrong = self._chance(
            noise * (0.03 + 0.3 * self.is_geometric[layers.shape]), count, width
        )
        codes = torch.where(is_wrong, self.codes[self._any(count, width)], codes)
        withheld = self._chance(0.2 * noise, count, 1) | self._chance(0.04 * noise, count, width)
        return codes.where(layers.is_thing & ~withheld, UNKNOWN_CLASS)

    def _coverage(self, layers: _Layers, points: Tensor) -> Tensor:
        """(N, L, S, S): how much of each point each layer covers."""
        count, width = layers.shape.shape
        cos, sin = layers.angle.cos(), layers.angle.sin()
        scale = (1 - 2 * BORDER / BITMAP) / layers.half_size
        along_x, along_y = torch.stack([cos, -sin], 2) * scale, torch.stack([sin, cos], 2) * scale
        x, y = (points[:, None] - layers.centre[..., None]).unbind(2)
        columns, rows = x[:, :, None] * along_x[..., None], y[:, :, None] * along_y[..., None]
        grid = (columns[..., None, :] + rows[..., None]).flatten(0, 1).permute(0, 2, 3, 1)
        bitmaps = self.bitmaps[layers.shape] * (layers.is_present / 255)[..., None, None]
        # cuDNN's version of this is slower for images of one channel.
        with torch.backends.cudnn.flags(enabled=False):
            coverage = F.grid_sample(bitmaps.flatten(0, 1)[:, None], grid, align_corners=False)
        return coverage.view(count, width, *grid.shape[1:3])

    def _points(self, centre: Tensor, size: Tensor, side: int) -> Tensor:
        """(N, 2, side): the x of each column's centre, and the y of each row's."""
        steps = (torch.arange(side, device=self.device) + 0.5) / side - 0.5
        return centre[..., None] + size[..., None] * steps

    def _half_size(self, shapes: Tensor) -> Tensor:
        root = self.aspects[shapes].sqrt()
        return torch.stack([root, 1 / root], -1)

    def _angles(self, from_above: Tensor, width: int) -> Tensor:
        return self._normal(1, len(from_above), width) * torch.where(from_above, 3.0, 0.07)

    def _uncut_like(self, codes: Tensor) -> Tensor:
        return self.uncut[self._pick(self.codes[self.uncut], codes)]

    def _any(self, *size: int) -> Tensor:
        return self.uncut[(self._uniform(0, 1, *size) * len(self.uncut)).long() % len(self.uncut)]

    def _pick(self, sorted_codes: Tensor, codes: Tensor) -> Tensor:
        """For each of `codes`, a random row of that class, or of any class if it has none."""
        codes = codes.contiguous()
        start = torch.searchsorted(sorted_codes, codes)
        rows = torch.searchsorted(sorted_codes, codes, right=True) - start
        start, rows = start * (rows > 0), rows.where(rows > 0, len(sorted_codes))
        return start + (self._uniform(0, 1, *codes.shape) * rows).long() % rows

    def _uniform(self, low: float, high: float, *size: int) -> Tensor:
        return torch.empty(size, device=self.device).uniform_(low, high, generator=self.generator)

    def _normal(self, deviation: float, *size: int) -> Tensor:
        return deviation * torch.randn(size, device=self.device, generator=self.generator)

    def _chance(self, probability: float | Tensor, *size: int) -> Tensor:
        return self._uniform(0, 1, *size) < probability

    def _signs(self, *size: int) -> Tensor:
        return torch.where(self._chance(0.5, *size), -1.0, 1.0)

    def _tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def _columns(self, rows: Sequence[tuple]) -> list[Tensor]:
        columns = [self._tensor(np.array(column)) for column in zip(*rows, strict=True)]
        return [column.float() if column.is_floating_point() else column for column in columns]


def _extent(half_size: Tensor, angle: Tensor) -> Tensor:
    """The half size of the upright box around a turned one."""
    return (
        half_size * angle.cos().abs()[..., None] + half_size.flip(-1) * angle.sin().abs()[..., None]
    )


def _inside(frames: Tensor, points: Tensor) -> Tensor:
    within = (points >= frames[:, :2, None]) & (points <= frames[:, 2:, None])
    return within[:, 0, None, :] & within[:, 1, :, None]
