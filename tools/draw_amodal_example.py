"""Draw docs/amodal.jpg: a generated scene, and the packaged model's completion of its labels.

python tools/draw_amodal_example.py
"""

from pathlib import Path

import numpy as np
from PIL import Image

from panoptic_comp import Panoptic, Scene
from panoptic_comp.data.generated import CATEGORIES, generate_scene
from panoptic_comp.report.overlay import fit_photo

# The scene was chosen for its clear overlaps, which the model gets right.
_SEED, _WINDOW, _SIDE = (8, 249), np.s_[34:182, 56:240], 480


def main() -> None:
    picture, labels = generate_scene(np.random.default_rng(_SEED))
    scene = Scene(Panoptic(labels.ids[_WINDOW], labels.segments), CATEGORIES, picture[_WINDOW])
    panels = fit_photo(scene.image, _SIDE), np.asarray(scene.draw(amodal=True, long_side=_SIDE))
    Image.fromarray(np.hstack(panels)).save(
        Path(__file__).parents[1] / "docs/amodal.jpg", quality=82
    )


if __name__ == "__main__":
    main()
