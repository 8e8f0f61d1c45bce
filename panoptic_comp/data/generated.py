"""Generated scenes: textured shapes that hide each other, on sky, grass, sand and water."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tqdm import trange

from panoptic_comp.data.images import distinct_ids
from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json
from panoptic_comp.structures import Categories, Panoptic, Segment

SIDE = 256
# The least share of an object that stays in view.
_MIN_VISIBLE = 0.45

CATEGORIES = Categories.from_coco(
    {"id": id_, "name": name, "isthing": id_ <= 4, "color": color}
    for id_, name, color in [
        (1, "ball", (230, 57, 70)),
        (2, "crate", (255, 159, 28)),
        (3, "cone", (155, 93, 229)),
        (4, "star", (255, 230, 40)),
        (5, "sky", (140, 195, 240)),
        (6, "grass", (80, 155, 70)),
        (7, "sand", (215, 190, 135)),
        (8, "water", (40, 95, 165)),
    ]
)
_BALL, _CRATE, _CONE, _STAR, _SKY, _GRASS, _SAND, _WATER = range(8)
# The width and height of each kind of stuff's grain, in pixels.
_GRAIN = {_SKY: (64, 32), _GRASS: (3, 10), _SAND: (3, 3), _WATER: (24, 4)}
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)


def write_scenes(folder: Path, split: str, count: int, seed: int) -> None:
    """Write `SPLIT.json`, its PNGs in `SPLIT/`, and the pictures in `SPLIT_images/`.

    Scenes from an earlier call are kept if their number is right, and otherwise replaced.
    """
    labels, images = folder / f"{split}.json", folder / f"{split}_images"
    if labels.exists():
        earlier = read_json(labels)
        if not isinstance(earlier, dict) or earlier.get("categories") != CATEGORIES.to_coco():
            raise UserError(f"Generated scenes would replace {labels}. Choose another OUTPUT_DIR.")
        if len(earlier["images"]) == count:
            return
        labels.unlink()
        for index in range(count, len(earlier["images"])):
            (images / f"{index:04}.jpg").unlink(missing_ok=True)
            (folder / split / f"{index:04}.png").unlink(missing_ok=True)
    images.mkdir(parents=True, exist_ok=True)
    writer = PanopticWriter(labels, CATEGORIES)
    for index in trange(count, desc=f"Generating {split} scenes", unit="scene"):
        picture, panoptic = generate_scene(np.random.default_rng([seed, index]))
        Image.fromarray(picture).save(images / f"{index:04}.jpg", quality=92)
        writer.add(f"{index:04}.jpg", f"{index:04}.png", panoptic)
    writer.finish()


def generate_scene(
    rng: np.random.Generator, whole_masks: dict[int, np.ndarray] | None = None
) -> tuple[np.ndarray, Panoptic]:
    """An (H, W, 3) RGB picture and its labels. A later segment is in front of an earlier one.

    Args:
        whole_masks: if given, it receives each thing's (H, W) mask with its hidden part, by id.
    """
    picture = np.zeros((SIDE, SIDE, 3), dtype=np.float32)
    ids = np.zeros((SIDE, SIDE), dtype=np.int32)
    classes: list[int] = []

    def paint(region: np.ndarray, texture: np.ndarray, category: int) -> None:
        classes.append(category)
        picture[region] = texture[region]
        ids[region] = len(classes)

    grounds = rng.choice([_GRASS, _SAND, _WATER], 2, replace=False).tolist()
    tops = [-1.0, rng.uniform(0.25, 0.4), rng.uniform(0.6, 0.75)]
    for category, top in zip([_SKY, *grounds], tops, strict=True):
        wave = 12 * np.sin(_X / rng.uniform(25, 70) + rng.uniform(0, 7))
        paint(top * SIDE + wave < _Y, _stuff_texture(rng, category), category)

    placed: list[tuple[int, int]] = []  # Each thing's id, and its whole area.
    centre = rng.uniform(60, SIDE - 60, 2)
    for _ in range(rng.integers(4, 9)):
        # Each object lands near the last, so most of them overlap.
        centre = (centre + rng.normal(0, 48, 2)).clip(30, SIDE - 30)
        category = int(rng.integers(CATEGORIES.num_things))
        region, texture = _draw_thing(rng, category, centre)
        left = np.bincount(ids[~region], minlength=len(classes) + 1)
        if all(left[id_] >= _MIN_VISIBLE * area for id_, area in placed):
            paint(region, texture, category)
            placed.append((len(classes), int(region.sum())))
            if whole_masks is not None:
                whole_masks[len(classes)] = region

    segments = tuple(Segment(id_, classes[id_ - 1]) for id_ in distinct_ids(ids))
    return picture.clip(0, 255).astype(np.uint8), Panoptic(ids, segments)


def _stuff_texture(rng: np.random.Generator, category: int) -> np.ndarray:
    width, height = _GRAIN[category]
    noise = rng.normal(0, 16, (SIDE // height + 1, SIDE // width + 1)).astype(np.float32)
    color = CATEGORIES.colors[category] + rng.uniform(-20, 20, 3)
    return cv2.resize(noise, (SIDE, SIDE))[..., None] + color.astype(np.float32)


def _draw_thing(
    rng: np.random.Generator, category: int, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An object's whole mask and texture. Its colours are random, so they never tell its class."""
    radius, angle = rng.uniform(26, 50), rng.uniform(0, 2 * np.pi)
    # The object's own axes, in which it has radius 1.
    dx, dy = (_X - centre[0]).astype(np.float32), (_Y - centre[1]).astype(np.float32)
    cos, sin = float(np.cos(angle) / radius), float(np.sin(angle) / radius)
    u, v = dx * cos + dy * sin, dy * cos - dx * sin
    distance = np.hypot(u, v)
    if category == _BALL:
        depth, pattern = 0.9 - distance, np.sin(9 * u) * np.sin(9 * v) > 0.45
    elif category == _CRATE:
        depth, pattern = 0.75 - np.maximum(abs(u), abs(v)), np.sin(7 * u) * np.sin(7 * v) > 0
    elif category == _CONE:
        depth, pattern = 0.58 - np.maximum(v, 0.866 * abs(u) - 0.5 * v), np.sin(14 * v) > 0
    else:
        depth, pattern = 0.85 + 0.25 * np.cos(5 * np.arctan2(v, u)) - distance, distance % 0.4 < 0.2
    shade = np.where(depth * radius < 3, 0.3, np.where(pattern, 0.6, 1.0)).astype(np.float32)
    return depth > 0, shade[..., None] * rng.uniform(70, 255, 3).astype(np.float32)
