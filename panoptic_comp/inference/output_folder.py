"""The folder that `predict`, `fuse` and `complete` write, and keeping users' files safe."""

import logging
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from panoptic_comp.data.panoptic_writer import PanopticWriter
from panoptic_comp.errors import UserError, full_disk
from panoptic_comp.files import RESULT_NAMES, RESULTS_MARKER, is_result, replacing
from panoptic_comp.inference.result_entries import Entry, EntryStore
from panoptic_comp.structures import Categories, Panoptic
from panoptic_comp.structures.amodal import Amodal

logger = logging.getLogger(__name__)

_LABELS, _MAPS, _OVERLAYS = RESULT_NAMES
# A run that is killed outright loses the entries of at most this many seconds.
_SAVE_PERIOD = 60


class OutputFolder:
    """A context in which results are added to those that the folder already holds.

    However the run ends, panoptic.json describes only PNGs that are there as it describes them.
    An earlier entry is therefore taken out of the file before its PNG may change, and put back
    if it never did. Results may be added from several threads.
    """

    def __init__(
        self,
        out: Path,
        categories: Categories,
        names: Mapping[Any, str],
        videos: Collection[str] = (),
    ) -> None:
        """
        Args:
            names: the file name of each image that will be added, by its id.
            videos: the names of the videos whose frames will be added.
        """
        self.out = out
        self._writer = PanopticWriter(out / _LABELS, categories)
        self._names = {str(id_): name for id_, name in names.items()}
        self._videos = set(videos)
        self._lock = threading.Lock()
        self._store = EntryStore(out / _LABELS, categories)
        self._cleanup = ExitStack()
        self._cleanup.callback(self._store.close)
        self._saved_at = time.monotonic()
        self._version: tuple[int, int] | None = None
        # Entries by image id: of earlier runs, of those that this run replaces, and of this run.
        self._kept: dict[str, Entry] = {}
        self._outgoing: dict[str, Entry] = {}
        self._added: dict[str, Entry] = {}
        self._stems: dict[str, str] = {}

    def __enter__(self) -> "OutputFolder":
        _claim(self.out)
        self._read_earlier()
        self._stems = _choose_stems(self._names, self._kept.values(), self._outgoing)
        if self._outgoing:
            logger.info("Replacing %d result(s) of the same names.", len(self._outgoing))
            self._save()
        if threading.current_thread() is threading.main_thread():
            # Job schedulers stop a process with SIGTERM, which would otherwise skip `__exit__`.
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            self._cleanup.callback(signal.signal, signal.SIGTERM, earlier)
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup, self._lock:
            shortage = self._save_what_fits()
        if self._added:
            logger.info("Wrote %d result(s) to %s", len(self._added), self.out)
        if shortage:
            raise shortage

    def add(
        self,
        image_id: Any,
        panoptic: Panoptic,
        amodal: Mapping[int, Amodal] | None = None,
        overlay: Image.Image | None = None,
    ) -> None:
        key = str(image_id)
        name, stem = self._names[key], self._stems[key]
        replaced = self._outgoing.pop(key, None)
        try:
            entries = self._writer.write(name, f"{stem}.png", panoptic, image_id, amodal)
        except OSError:
            self._outgoing |= {key: replaced} if replaced else {}  # Its PNG is unchanged.
            raise
        self._overlay(stem).unlink(missing_ok=True)
        self._record(key, *entries)
        if overlay:
            with replacing(self._overlay(stem)) as scratch:
                overlay.save(scratch, "JPEG", quality=92)

    def start_video(self, video: str) -> Path:
        """Remove an earlier run's frames, whose ids would not match. Gives the overlay's path."""
        with self._lock:
            for key in [key for key, entry in self._outgoing.items() if entry.video == video]:
                self._delete(self._outgoing.pop(key))
        overlay = self.out / _OVERLAYS / (video if video.endswith(".mp4") else f"{video}.mp4")
        overlay.unlink(missing_ok=True)
        return overlay

    def add_frame(
        self, video: str, frame: int, panoptic: Panoptic, amodal: Mapping[int, Amodal] | None = None
    ) -> None:
        name = f"{video}/{frame:06}"
        image, annotation = self._writer.write(name, f"{name}.png", panoptic, amodal=amodal)
        self._record(name, {**image, "video": video, "frame": frame}, annotation)

    def _record(self, key: str, image: dict[str, Any], annotation: dict[str, Any]) -> None:
        with self._lock:
            self._added[key] = self._store.add(image, annotation)
            if time.monotonic() > self._saved_at + _SAVE_PERIOD:
                self._save()

    def _read_earlier(self) -> None:
        """Sort the file's entries, if another run has written it, into kept and outgoing ones."""
        if self._version == (version := self._file_version()) or version is None:
            return
        self._version, self._kept = version, {}
        key_of_name = {name: key for key, name in self._names.items()}
        for key, entry in self._store.read().items():
            if self._names.get(key, entry.name) != entry.name:
                raise UserError(
                    f"{self._writer.labels} holds results for other images: its image {key} is "
                    f"{entry.name}, not {self._names[key]}. Choose another --out."
                )
            # One photograph may be known by its name in one run, and by a dataset's id in another.
            namesake = key_of_name.get(entry.name, key)
            heir = namesake if entry.name in (key, namesake) else key
            if heir not in self._names and entry.video not in self._videos:
                self._kept[key] = entry
            elif heir not in self._added:
                self._outgoing[heir] = entry

    def _save(self, is_last: bool = False) -> None:
        self._read_earlier()
        order = {key: place for place, key in enumerate(self._names)}
        entries = {**self._outgoing, **self._added} if is_last else self._added
        # Threads finish in any order. Images keep the order given, and frames follow them.
        keys = sorted(entries, key=lambda key: (order.get(key, len(order)), key))
        self._store.write([*self._kept.values(), *(entries[key] for key in keys)])
        self._version, self._saved_at = self._file_version(), time.monotonic()

    def _save_what_fits(self) -> OSError | None:
        """On a full disk the latest results make room, since a PNG is no use without its entry.

        Returns:
            The error that cost those results, if there was one.
        """
        shortage = None
        while True:
            try:
                self._save(is_last=True)
                return shortage
            except OSError as error:
                if not (full_disk(error) and self._added):
                    raise
                shortage = error
                for _ in range(1 + len(self._added) // 20):
                    self._delete(self._added.popitem()[1])

    def _delete(self, entry: Entry) -> None:
        (self.out / _MAPS / f"{entry.stem}.png").unlink(missing_ok=True)
        self._overlay(entry.stem).unlink(missing_ok=True)

    def _overlay(self, stem: str) -> Path:
        return self.out / _OVERLAYS / f"{stem}.jpg"

    def _file_version(self) -> tuple[int, int] | None:
        labels = self._writer.labels
        return (labels.stat().st_mtime_ns, labels.stat().st_size) if labels.exists() else None


def check_out_of_the_way(inputs: Iterable[Path], out: Path) -> None:
    """Refuse inputs that results could overwrite. `inputs` are absolute."""
    outputs = [out.resolve() / output for output in RESULT_NAMES]
    for path in inputs:
        if any(map(path.is_relative_to, outputs)):
            raise UserError(f"{path} lies where the results would go. Choose another --out.")


def _claim(out: Path) -> None:
    for output in RESULT_NAMES:
        if (out / output).exists() and not is_result(out / output):
            raise UserError(
                f"{out / output} was not written by predict, fuse or complete. "
                "Choose another --out."
            )
    out.mkdir(parents=True, exist_ok=True)
    (out / RESULTS_MARKER).touch()


def _choose_stems(
    names: Mapping[str, str], kept: Iterable[Entry], outgoing: Mapping[str, Entry]
) -> dict[str, str]:
    """Each image's own path for its PNG and overlay: its name, without the suffix if it can be.

    Paths that differ only by case count as equal, as they are on macOS and Windows.
    """
    paths = {key: _inside(name, is_mirrored=key == name) for key, name in names.items()}
    short = {key: path.removesuffix(PurePosixPath(path).suffix) for key, path in paths.items()}
    uses = Counter(text.casefold() for key in paths for text in {paths[key], short[key]})
    stems = {key: entry.stem for key, entry in outgoing.items() if key in names}
    taken = {entry.stem.casefold() for entry in (*kept, *outgoing.values())}
    numbers = count(2)
    for key, path in paths.items():
        if key not in stems:
            plain = [short[key], path] if uses[short[key].casefold()] == 1 else [path]
            choices = chain(plain, (f"{path}_{number}" for number in numbers))
            stems[key] = next(stem for stem in choices if stem.casefold() not in taken)
            taken.add(stems[key].casefold())
    return stems


def _inside(name: str, is_mirrored: bool) -> str:
    """A dataset's own folders are dropped, and so are any that could lead out of ours."""
    path = PurePosixPath(name.replace("\\", "/"))
    is_safe = not (path.is_absolute() or ".." in path.parts or ":" in name[:2])
    return str(path) if is_mirrored and is_safe else path.name
