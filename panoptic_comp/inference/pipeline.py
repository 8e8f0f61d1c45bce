"""Overlapping reading and writing with the model, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from panoptic_comp.data.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# Decoding, resizing and encoding release the GIL. Beyond this many threads, the rest holds them up.
_THREADS = min(usable_cores(), 8)
# The images that wait in one stage have at most this many pixels, or are a single one.
_MAX_PIXELS = 50_000_000


def threaded_map(
    function: Callable[[Item], Result], items: Iterable[Item], pixels_of: Callable[[Result], int]
) -> Generator[Result, None, None]:
    """Like `map`, with a few items worked on ahead in threads. `items` is read in the caller's.

    Args:
        pixels_of: the size of the image behind a result. Large images are taken fewer at a time.
    """
    pending: deque[Future[Result]] = deque()
    largest = 0

    def oldest() -> Result:
        nonlocal largest
        result = pending.popleft().result()
        largest = max(largest, pixels_of(result))
        return result

    pool = ThreadPoolExecutor(_THREADS)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            # Until a first result tells how large the images are, they may be of any size.
            while len(pending) > max(1, min(2 * _THREADS, largest and _MAX_PIXELS // largest)):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
