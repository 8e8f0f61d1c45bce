"""Reading and writing videos, one frame at a time."""

import errno
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from panoptic_comp.data.images import MAX_MEGAPIXELS
from panoptic_comp.errors import UserError

logger = logging.getLogger(__name__)

# A video's header may give no rate, or the clock's rate of a thousand ticks a second.
_USUAL_RATE, _MAX_RATE = 25.0, 480


class Video:
    """A video file whose first frame can be read. Iterating gives upright RGB frames."""

    def __init__(self, path: Path) -> None:
        self.path = path
        capture = self._open()
        rate = capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= _MAX_RATE else _USUAL_RATE
        # Some formats only estimate it, and it is None if there is no estimate.
        count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        self.length = count if count > 0 and rate == self.rate else None
        width, height = map(capture.get, (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
        if width * height > MAX_MEGAPIXELS * 1e6:
            raise UserError(f"{path} has more than {MAX_MEGAPIXELS} megapixels. Scale it down.")
        if not capture.read()[0]:
            raise UserError(
                f"Cannot read the video {path}: it is damaged, or OpenCV lacks its codec. "
                "Save it again as MP4 with H.264."
            )

    def __iter__(self) -> Iterator[np.ndarray]:
        capture, count = self._open(), 0
        while (frame := capture.read()[1]) is not None:
            count += 1
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        if self.length and count < 0.9 * self.length:
            logger.warning(
                "%s ends after %d of about %d frames. It may have been cut short.",
                *(self.path, count, self.length),
            )

    def _open(self) -> cv2.VideoCapture:
        # FFmpeg would take a relative name with a colon in it for a protocol.
        capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture


class VideoWriter:
    """A context that writes an MP4 file. One that is interrupted keeps the frames so far."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path = path
        self.rate = rate
        # FFmpeg chooses the format by the suffix.
        self._scratch = path.absolute().with_name(f".{path.stem}.partial.mp4")
        self._writer = cv2.VideoWriter()
        self._size = 0, 0
        self._count = 0

    def __enter__(self) -> "VideoWriter":
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._scratch.touch()  # OpenCV would not say why it cannot write there.
        return self

    def add(self, picture: Image.Image) -> None:
        if not self._count:
            # MPEG-4 is the one encoder that every build of OpenCV has. It needs even sides.
            self._size = picture.width + picture.width % 2, picture.height + picture.height % 2
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer.open(str(self._scratch), cv2.CAP_FFMPEG, codec, self.rate, self._size)
        frame = cv2.resize(np.asarray(picture), self._size)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._count += 1

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._writer.release()
        # OpenCV reports no failure to write, so the file's index is read back.
        written = cv2.VideoCapture(str(self._scratch), cv2.CAP_FFMPEG) if self._count else None
        is_whole = written is not None and written.get(cv2.CAP_PROP_FRAME_COUNT) >= self._count
        del written
        if is_whole:
            self._scratch.replace(self.path)
            return
        self._scratch.unlink()
        if error is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))
