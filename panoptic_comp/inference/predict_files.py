"""Predicting photographs and videos into COCO panoptic files and overlays.

The model runs in the caller's thread. Other threads read ahead of it, and write behind it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from panoptic_comp.data.dataset import Record
from panoptic_comp.data.images import open_image, read_photo
from panoptic_comp.data.labels import read_labelled_photo
from panoptic_comp.data.problems import Problems
from panoptic_comp.errors import UserError
from panoptic_comp.inference.dataset_classes import DatasetClasses
from panoptic_comp.inference.inputs import is_video
from panoptic_comp.inference.output_folder import OutputFolder
from panoptic_comp.inference.pipeline import threaded_map
from panoptic_comp.inference.predictor import Predictor
from panoptic_comp.inference.scene import Scene
from panoptic_comp.inference.tracking import Tracker
from panoptic_comp.inference.video import Video, VideoWriter
from panoptic_comp.report.colors import Shades, choose_shades
from panoptic_comp.report.overlay import draw_overlay
from panoptic_comp.structures import Categories

# A thing in a video keeps its id if it is hidden or missed for at most this long.
_PATIENCE_SECONDS = 1.0
_MAX_NAMED_FILES = 20


def predict_files(
    load_predictor: Callable[[], Predictor],
    records: Sequence[Record],
    out: Path,
    dataset_classes: Categories | None = None,
    amodal: bool = False,
    overlays: bool = True,
) -> None:
    """Write `panoptic.json`, `panoptic/` and `overlays/`. An unreadable file stops no other.

    Args:
        load_predictor: it is called only if some file can be read, since loading takes seconds.
        records: each file's `image_id`, `name` and `file_name`, and its size if that is known.
        dataset_classes: those of the dataset whose category ids the results should have.
    """
    problems = Problems(collect=True)
    photos, videos = [], {}
    for record in records:
        # Only headers are read here, so that a file that is too large is refused at once.
        with problems.caught():
            if is_video(path := Path(record["file_name"])):
                videos[record["name"]] = Video(path)
            else:
                with open_image(path):
                    photos.append(record)
    if photos or videos:
        predictor = load_predictor()
        renumber = dataset_classes and DatasetClasses(predictor.categories, dataset_classes)
        names = {record["image_id"]: record["name"] for record in photos}
        with OutputFolder(out, (renumber or predictor).categories, names, videos) as folder:
            job = _Job(predictor, folder, amodal, overlays)
            job.predict_photos(photos, renumber or None, problems)
            for name, video in videos.items():
                job.predict_video(name, video)
    if errors := problems.errors:
        raise UserError(
            "\n".join([f"{len(errors)} file(s) were left out.", *errors[:_MAX_NAMED_FILES]])
        )


@dataclass(frozen=True)
class _Job:
    predictor: Predictor
    folder: OutputFolder
    amodal: bool
    overlays: bool

    def predict_photos(
        self, records: Sequence[Record], renumber: DatasetClasses | None, problems: Problems
    ) -> None:
        waiting: deque[Record] = deque()  # read, and not yet predicted

        def read(record: Record) -> tuple[Record, np.ndarray | None]:
            with problems.caught():
                if "height" in record:
                    return record, read_labelled_photo(record)
                return record, read_photo(record["file_name"])
            return record, None

        def photos() -> Iterator[np.ndarray]:
            for record, photo in threaded_map(read, records, lambda pair: _pixels(pair[1])):
                if photo is not None:
                    waiting.append(record)
                    yield photo

        def save(pair: tuple[Record, Scene]) -> int:
            record, scene = pair
            if renumber:
                panoptic = renumber(scene.panoptic)
                scene = Scene(panoptic, renumber.categories, scene.image, self.predictor.completer)
            hidden = scene.amodal if self.amodal else None
            overlay = scene.draw(self.amodal) if self.overlays else None
            self.folder.add(record["image_id"], scene.panoptic, hidden, overlay)
            return scene.ids.size

        scenes = ((waiting.popleft(), scene) for scene in self.predictor.stream(photos()))
        # Closing waits for the threads, so that none is writing when the folder is closed.
        with closing(threaded_map(save, scenes, int)) as saved:
            for _ in tqdm(saved, "Predicting", len(records), unit="image", disable=not records):
                pass

    def predict_video(self, name: str, video: Video) -> None:
        categories = self.predictor.categories
        tracker = Tracker(categories, patience=round(_PATIENCE_SECONDS * video.rate))

        def tracked() -> Iterator[tuple[int, Scene, Shades]]:
            shades: Shades = {}
            for number, scene in enumerate(self.predictor.stream(video)):
                panoptic = tracker(scene.panoptic)
                shades = {id_: shades[id_] for id_ in tracker.live_ids() if id_ in shades}
                shades |= choose_shades(panoptic, categories.num_things, shades)
                scene = Scene(panoptic, categories, scene.image, self.predictor.completer)
                yield number, scene, shades

        def save(frame: tuple[int, Scene, Shades]) -> tuple[int, Image.Image | None]:
            number, scene, shades = frame
            hidden = scene.amodal if self.amodal else None
            self.folder.add_frame(name, number, scene.panoptic, hidden)
            if not self.overlays:
                return scene.ids.size, None
            picture = draw_overlay(scene.image, scene.panoptic, categories, None, hidden, shades)
            return scene.ids.size, picture

        path = self.folder.start_video(name)
        with ExitStack() as stack:
            writer = stack.enter_context(VideoWriter(path, video.rate)) if self.overlays else None
            saved = stack.enter_context(
                closing(threaded_map(save, tracked(), lambda pair: pair[0]))
            )
            for _, picture in tqdm(saved, name, video.length, unit="frame"):
                if writer and picture:
                    writer.add(picture)


def _pixels(photo: np.ndarray | None) -> int:
    return 0 if photo is None else photo.size // 3
