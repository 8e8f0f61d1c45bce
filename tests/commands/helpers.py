import pytest

from panoptic_comp.commands import main
from tests.helpers import as_arguments


def command(*arguments):
    main(as_arguments(arguments))


def failure(*arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    message = stop.value.code
    assert "Traceback" not in message
    assert len(message.splitlines()) <= 4
    return message
