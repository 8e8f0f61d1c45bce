"""Using the machine well while many images are read."""

import os

import numpy as np


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if OMP_NUM_THREADS says so."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(limit))) if limit.isdecimal() else cores


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of image-sized arrays, for the rest of the process.

    It otherwise returns that memory to the system after each image, and fetching it again takes as
    long as decoding a PNG. Once it has seen a block of up to 32 MB freed, it keeps twice as much.
    """
    np.empty(30_000_000, dtype=np.uint8)
