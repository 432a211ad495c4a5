"""Which errors are the user's to put right. Any other is a bug, and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from base_dacbert.errors import InputError
from base_dacbert.files.disk import lack_of_room


@contextmanager
def as_input_errors() -> Iterator[None]:
    """A full disk and a file that cannot be opened become an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if (reason := lack_of_room(error)) or isinstance(error, OSError):
            raise InputError(reason or str(error)) from error
        raise
