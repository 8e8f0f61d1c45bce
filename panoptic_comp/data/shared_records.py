"""Records that all of a data loader's workers read from one copy."""

import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from panoptic_comp.data.dataset import Record


class SharedRecords:
    """Pickled records in a temporary file, which every process maps into its memory.

    Detectron2's `DatasetFromList` is shared with forked workers, but a spawned one gets a copy.
    A tensor in shared memory would be copied too, because Detectron2 cloudpickles the mapper.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        handle, name = tempfile.mkstemp(".records", "panoptic_comp_")
        weakref.finalize(self, _remove, handle, name, os.getpid())
        self._path = name
        if Path(descriptor := f"/proc/{os.getpid()}/fd/{handle}").exists():
            # On Linux the workers need no name, so even a killed run leaves no file behind.
            Path(name).unlink()
            self._path = descriptor
        with os.fdopen(handle, "wb", closefd=False) as file:
            sizes = [file.write(pickle.dumps(r, pickle.HIGHEST_PROTOCOL)) for r in records]
        self._offsets = np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Record:
        index = range(len(self))[index]
        return pickle.loads(self._bytes[self._offsets[index] : self._offsets[index + 1]])

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_offsets": self._offsets}

    @cached_property
    def _bytes(self) -> mmap.mmap:
        with Path(self._path).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _remove(handle: int, path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits the finaliser.
        os.close(handle)
        Path(path).unlink(missing_ok=True)
