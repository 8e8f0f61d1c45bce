"""The few calls in which NumPy and torch differ, for code that serves both."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a tensor


def namespace(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["torch"]


def to_numpy(x: Array) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.detach().cpu().numpy()


def like(values: np.ndarray, x: Array) -> Array:
    """`values` as the same kind of array as `x`, on its device."""
    if isinstance(x, np.ndarray):
        return values
    return namespace(x).from_numpy(values).to(x.device, non_blocking=True)


def arange(start: int, stop: int, x: Array) -> Array:
    """In float32, as the same kind of array as `x`."""
    if isinstance(x, np.ndarray):
        return np.arange(start, stop, dtype=np.float32)
    return namespace(x).arange(start, stop, dtype=namespace(x).float32, device=x.device)


def integers(x: Array) -> Array:
    return x.astype(np.int64) if isinstance(x, np.ndarray) else x.long()


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x.clip(min=-80))) if isinstance(x, np.ndarray) else x.sigmoid()


def flatnonzero(x: Array) -> Array:
    return np.flatnonzero(x) if isinstance(x, np.ndarray) else x.flatten().nonzero()[:, 0]


def take(x: Array, indices: Array, axis: int) -> Array:
    return x.take(indices, axis) if isinstance(x, np.ndarray) else x.index_select(axis, indices)


def first_maximum(x: Array) -> tuple[Array, Array]:
    """The highest value along the first axis, and the first index that has it."""
    if not isinstance(x, np.ndarray):
        return x.max(0)
    # NumPy's argmax is slow along any axis but the last.
    highest = x.max(0)
    countdown = np.arange(len(x), dtype=np.min_scalar_type(len(x)))[::-1]
    left = ((x == highest) * countdown.reshape(-1, *[1] * highest.ndim)).max(0)
    return highest, len(x) - 1 - left.astype(np.int64)


def full_precision(x: Array) -> AbstractContextManager[Any]:
    """Turns off the mixed precision that a caller may have on."""
    if isinstance(x, np.ndarray):
        return nullcontext()
    return namespace(x).autocast(x.device.type, enabled=False)
