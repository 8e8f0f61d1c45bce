"""Holding back Ctrl-C and SIGTERM until the training step is whole and saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(BaseException):
    """Leaves the training loop between two steps."""


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.is_between_steps = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """On the way out, a signal that was held back has its usual effect."""
        if threading.current_thread() is not threading.main_thread():
            yield  # only the main thread gets signals
            return
        usual = {sig: signal.signal(sig, self._hold) for sig in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        except Stopped:
            self.signal = self.signal or signal.SIGTERM  # another process was asked to stop
        finally:
            for sig, handler in usual.items():
                signal.signal(sig, handler)
        if self.signal:
            signal.raise_signal(self.signal)
            raise SystemExit(128 + self.signal)  # where the signal is ignored

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """Long work that changes no weights, and so can be left at once."""
        self.is_between_steps = True
        try:
            yield
        finally:
            self.is_between_steps = False

    def _hold(self, number: int, _: FrameType | None) -> None:
        self.signal = number
        if hasattr(signal, "SIGCHLD"):
            # The data loader's workers may get the signal too. On their death torch's handler
            # would raise an error wherever this process happens to be.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if self.is_between_steps:
            self.is_between_steps = False
            raise Stopped
