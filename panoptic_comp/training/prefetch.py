"""Fetching batches ahead of the model, into pinned memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from detectron2.structures import BitMasks, Boxes, Instances
from torch import Tensor

from panoptic_comp.data.masks import SegmentMasks

_AHEAD = 2


def prefetched(loader: Iterable[Any], device: torch.device | str) -> Iterator[Any]:
    """The loader's batches. For a GPU, a thread fetches and pins them ahead of time.

    `DataLoader`'s own pinning does not reach the tensors inside `Instances`.
    """
    device = torch.device(device)
    if device.type != "cuda":
        return iter(loader)
    index = torch.cuda.current_device() if device.index is None else device.index

    def pin(batch: Any) -> Any:
        with torch.cuda.device(index):  # A new thread would otherwise open a context on GPU 0.
            return map_tensors(Tensor.pin_memory, batch)

    return in_background(pin, loader)


def in_background(prepare: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, but one thread reads and prepares the items ahead. Errors keep their place."""
    source = iter(items)
    with ThreadPoolExecutor(1) as thread:
        pending: deque[Any] = deque()
        while True:
            while len(pending) <= _AHEAD:
                pending.append(thread.submit(lambda: prepare(next(source))))
            try:
                yield pending.popleft().result()
            except StopIteration:
                return


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Apply `function` to every tensor in a batch. Detectron2's structures change in place."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, part) for key, part in value.items()}
    if isinstance(value, list):
        return [map_tensors(function, part) for part in value]
    if isinstance(value, Instances | Boxes | BitMasks | SegmentMasks):
        vars(value).update(map_tensors(function, vars(value)))
    return value
