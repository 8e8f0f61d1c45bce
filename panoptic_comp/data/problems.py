"""What a reader does about the faults that it finds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from panoptic_comp.errors import UserError

logger = logging.getLogger(__name__)


@dataclass
class Problems:
    """Raises the first error or, for `check`, collects them all."""

    collect: bool = False
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Wraps the work on one image, so that a fault in it need not hide those in others."""
        try:
            yield
        except UserError as error:
            if not self.collect:
                raise
            self.errors.append(str(error))

    def error(self, message: str) -> None:
        with self.caught():
            raise UserError(message)

    def note(self, message: str, examples: list[str]) -> None:
        """Something that was handled in a way the user may not expect, in each example."""
        if self.collect:
            self.notes += [f"{example}: {message}" for example in examples]
        elif examples:
            logger.warning("%s (%d in all, such as %s)", message, len(examples), examples[0])
