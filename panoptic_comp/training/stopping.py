"""Holding back signals, and faults in the data or the disk, until the step is whole and saved."""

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


def ending_signals() -> list[signal.Signals]:
    """SIGTERM, and the SIGHUP of a closed terminal unless `nohup` has said to ignore that."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGHUP] if hangs_up else [signal.SIGTERM]


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None
        self.fault: str | None = None
        # Whether any process had a reason in the last step. The step passes it between them.
        self.is_due = False
        self.is_between_steps = False
        self._pid = os.getpid()

    @property
    def has_reason(self) -> bool:
        return bool(self.signal or self.fault)

    def raise_if_any(self) -> None:
        """Stop if any process has a reason to. It waits until every process has called it."""
        for number, fault in comm.all_gather((self.signal, self.fault)):
            self.signal, self.fault = self.signal or number, self.fault or fault
        if self.has_reason:
            raise Stopped

    @contextmanager
    def listening(self) -> Iterator[None]:
        """On the way out, what was held back has its usual effect."""
        # Only the main thread gets signals.
        is_main = threading.current_thread() is threading.main_thread()
        held = (signal.SIGINT, *ending_signals()) if is_main else ()
        usual = {number: signal.signal(number, self._hold) for number in held}
        try:
            with suppress(Stopped):
                yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
        if self.signal:
            signal.raise_signal(self.signal)
            raise SystemExit(128 + self.signal)  # The signal is being ignored.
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
            return  # This is a loader's worker, which inherited the handler.
        self.signal = number
        if hasattr(signal, "SIGCHLD"):
            # The data loader's workers may get the signal too. On their death torch's handler
            # would raise an error wherever this process happens to be.
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if self.is_between_steps:
            self.is_between_steps = False
            raise Stopped
