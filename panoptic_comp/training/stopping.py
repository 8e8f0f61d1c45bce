"""Holding back Ctrl-C, SIGTERM and faults in the data until the step is whole and saved."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from detectron2.utils import comm

from panoptic_comp.errors import UserError


class Stopped(BaseException):
    """Leaves the training loop between two steps."""


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.fault: str | None = None
        self.is_between_steps = False
        self._pid = os.getpid()

    def raise_if_any(self) -> None:
        """Stop if any process has a reason to. Every process must call it."""
        for number, fault in comm.all_gather((self.signal, self.fault)):
            self.signal, self.fault = self.signal or number, self.fault or fault
        if self.signal or self.fault:
            raise Stopped

    @contextmanager
    def listening(self) -> Iterator[None]:
        """On the way out, what was held back has its usual effect."""
        # Only the main thread gets signals.
        is_main = threading.current_thread() is threading.main_thread()
        held = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        usual = {number: signal.signal(number, self._hold) for number in held}
        try:
            with suppress(Stopped):
                yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
        if self.signal:
            signal.raise_signal(self.signal)
            raise SystemExit(128 + self.signal)  # where the signal is ignored
        if self.fault:
            raise UserError(self.fault)

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """Long work that changes no weights, and so can be left at once."""
        self.is_between_steps = True
        try:
            yield
        finally:
            self.is_between_steps = False

    def _hold(self, number: int, _: FrameType | None) -> None:
        if os.getpid() != self._pid:
            return  # a loader's worker, which inherited the handler
        self.signal = number
        if hasattr(signal, "SIGCHLD"):
            # The data loader's workers may get the signal too. On their death torch's handler
            # would raise an error wherever this process happens to be.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if self.is_between_steps:
            self.is_between_steps = False
            raise Stopped
