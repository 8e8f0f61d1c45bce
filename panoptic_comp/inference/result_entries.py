"""The entries of a results file, kept out of memory so that a long video does not fill it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from panoptic_comp.errors import UserError
from panoptic_comp.files import read_json, replacing
from panoptic_comp.structures import Categories

_BYTES_IN_MEMORY = 2**22


class Entry(NamedTuple):
    """One image of the file."""

    name: str
    stem: str  # of its PNG and its overlay
    video: str | None
    offset: int  # of its two lines in the store: one for "images", and one for "annotations"


class EntryStore:
    """Holds the entries' text for the COCO panoptic file `labels`. It is not thread-safe."""

    def __init__(self, labels: Path, categories: Categories) -> None:
        self.labels = labels
        self.categories = categories
        self._lines = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115 - See `close`.

    def add(self, image: Mapping[str, Any], annotation: Mapping[str, Any]) -> Entry:
        offset = self._lines.seek(0, os.SEEK_END)
        text = f"{json.dumps(image)}\n{json.dumps(annotation, allow_nan=False)}\n"
        self._lines.write(text.encode())
        stem = annotation["file_name"].removesuffix(".png")
        return Entry(image["file_name"], stem, image.get("video"), offset)

    def read(self) -> dict[str, Entry]:
        """The entries that the file holds now, by image id. They must be in our classes."""
        try:
            content = read_json(self.labels)
            earlier = Categories.from_coco(content["categories"])
            images = {str(image["id"]): image for image in content["images"]}
            annotations = {str(entry["image_id"]): entry for entry in content["annotations"]}
            entries = {key: self.add(images[key], entry) for key, entry in annotations.items()}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"Cannot add to {self.labels}, which was changed after it was written. "
                "Choose another --out."
            ) from error
        if _classes(earlier) != _classes(self.categories):
            raise UserError(
                f"{self.labels} holds results in other classes ({', '.join(earlier.names[:4])}, "
                "...). Choose another --out, or remove that folder."
            )
        return entries

    def write(self, entries: Sequence[Entry]) -> None:
        """Replace the file by one with these entries, or remove it if there are none."""
        if not entries:
            self.labels.unlink(missing_ok=True)
            return
        with replacing(self.labels) as scratch, scratch.open("wb") as file:
            file.write(b'{"info": {}, ')
            for line, key in enumerate([b"images", b"annotations"]):
                file.write(b'"%s": [\n' % key)
                for number, entry in enumerate(entries):
                    self._lines.seek(entry.offset)
                    lines = self._lines.readline(), self._lines.readline()
                    file.write(b"," * bool(number) + lines[line])
                file.write(b"], ")
            file.write(b'"categories": %s}\n' % json.dumps(self.categories.to_coco()).encode())

    def close(self) -> None:
        self._lines.close()


def _classes(categories: Categories) -> set[tuple[int, str, int]]:
    return {(entry["id"], entry["name"], entry["isthing"]) for entry in categories.to_coco()}
