"""Ending a command on a user's mistake with a short message, and no traceback."""

import sys
from collections.abc import Callable

from panoptic_comp.errors import UserError


def without_traceback(work: Callable[[], object]) -> None:
    try:
        work()
    except UserError as error:
        # A data loader's worker puts its traceback in front of the message.
        sys.exit(f"Error: {str(error).rpartition('UserError: ')[2].strip()}")
    except KeyboardInterrupt:
        sys.exit(130)
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        sys.exit(f"Error: cannot use {error.filename}: {error.strerror}. Choose another path.")
