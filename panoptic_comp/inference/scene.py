"""One image's result, as an application wants it: names, masks, boxes, counts and a picture."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from PIL import Image

from panoptic_comp.errors import UserError
from panoptic_comp.inference.photos import ImageLike, as_photo
from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

Complete = Callable[[Panoptic, Categories], Mapping[int, Amodal]]


class Scene:
    """A panoptic map with its classes. Each part is worked out when it is first asked for."""

    def __init__(
        self,
        panoptic: Panoptic,
        categories: Categories,
        image: ImageLike | None = None,
        completer: Complete | None = None,
    ) -> None:
        """
        Args:
            panoptic: any model's output, or ground truth.
            image: what `draw` paints over. The default is plain grey.
            completer: gives the things' hidden parts. The default is the packaged model.
        """
        panoptic = Panoptic(np.asarray(panoptic.ids, dtype=np.int32), tuple(panoptic.segments))
        if any(not 0 <= segment.category < len(categories) for segment in panoptic.segments):
            raise UserError(
                f"A segment's category is not one of the {len(categories)} classes. Give its place "
                "in `categories.names`, which `categories.index_of_id` has for a dataset's id."
            )
        self.panoptic = panoptic
        self.categories = categories
        grey = np.broadcast_to(np.uint8(128), (*panoptic.ids.shape, 3))
        self.image = grey if image is None else as_photo(image)
        self._completer = completer
        if self.image.shape[:2] != panoptic.ids.shape:
            raise UserError(
                f"The image's height and width are {self.image.shape[:2]}, and the map's are "
                f"{panoptic.ids.shape}. Give the image that the map belongs to."
            )

    def __repr__(self) -> str:
        height, width = self.ids.shape
        return f"Scene({width}x{height}, {len(self.panoptic.segments)} segments, {self.counts()})"

    @property
    def ids(self) -> np.ndarray:
        """(H, W) int32: each pixel's segment id, or 0 where it is in none."""
        return self.panoptic.ids

    @property
    def segments(self) -> list["SceneSegment"]:
        # They are not kept, since a reference cycle would hold on to the images for too long.
        return [
            SceneSegment(
                segment.id,
                self.categories.names[segment.category],
                self.categories.ids[segment.category],
                self.categories.is_thing(segment.category),
                segment.is_crowd,
                segment.score,
                self,
                row,
            )
            for row, segment in enumerate(self.panoptic.segments)
        ]

    def counts(self) -> dict[str, int]:
        """The number of things in each class that has any, the commonest first."""
        names = (one.name for one in self.segments if one.is_thing and not one.is_crowd)
        return dict(Counter(names).most_common())

    @cached_property
    def amodal(self) -> Mapping[int, Amodal]:
        """Each thing's completion, by its id."""
        return (self._completer or _packaged_completer())(self.panoptic, self.categories)

    def draw(self, amodal: bool = False, long_side: int | None = None) -> Image.Image:
        """The segments over the image. With `amodal`, also the hidden parts and their order.

        Args:
            long_side: in pixels. The default is the image's own, within 512 to 2048.
        """
        hidden = self.amodal if amodal else None
        return draw_overlay(self.image, self.panoptic, self.categories, long_side, hidden)

    @cached_property
    def _boxes(self) -> list[list[int]]:
        return self.panoptic.boxes().tolist()

    @cached_property
    def _areas(self) -> list[int]:
        return self.panoptic.areas().tolist()


@dataclass(frozen=True)
class SceneSegment:
    """A thing, or all the stuff of one class. Stuff is not completed: it stays as it is seen."""

    id: int
    name: str
    category_id: int  # the dataset's own
    is_thing: bool
    is_crowd: bool
    score: float | None  # None for stuff
    _scene: Scene = field(repr=False)
    _row: int = field(repr=False)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """x0, y0, x1, y1 around the visible pixels, which lie in `image[y0:y1, x0:x1]`."""
        x0, y0, x1, y1 = self._scene._boxes[self._row]
        return x0, y0, x1, y1

    @property
    def area(self) -> int:
        """The number of visible pixels."""
        return self._scene._areas[self._row]

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool: the visible pixels."""
        return self._scene.ids == self.id

    @property
    def amodal_mask(self) -> np.ndarray:
        """(H, W) bool: the visible pixels and the hidden ones."""
        return self._scene.amodal[self.id].mask() if self.is_thing else self.mask

    @property
    def visible_fraction(self) -> float:
        return self._scene.amodal[self.id].visible_fraction if self.is_thing else 1.0

    @property
    def hidden_by(self) -> list[int]:
        """The ids of the segments in front of it. The first hides the most."""
        return list(self._scene.amodal[self.id].hidden_by) if self.is_thing else []


@cache
def _packaged_completer() -> Complete:
    from panoptic_comp.completion.network import load_completer  # It needs torch.

    return load_completer()
