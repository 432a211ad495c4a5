"""The errors that the command shows as one line, and the wording of messages."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


class InputError(Exception):
    """Something the user can put right. The message names the file, line or flag, the cause and the fix."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work, with nothing lost."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class StoppedAtTheEnd(Stopped):
    """The signal came so late that the work was finished. A caller with more to do should stop all the same."""


def did_you_mean(name: str, known: Iterable[str], prefix: str = "") -> str:
    """The end of a message about a name that may be mistyped, or nothing if no known name is like it."""
    names = sorted(known)
    close = [whole for whole in names if whole.startswith(f"{name}_")] or difflib.get_close_matches(name.lower(), names)
    return f". Did you mean {prefix}{close[0]}?" if close else ""


def first_line(error: BaseException) -> str:
    """Another library's message, shortened to fit in ours."""
    first, _, rest = str(error).strip().partition("\n")
    return " ".join(f"{first} {rest}".split()) if first.rstrip().endswith(":") else first or type(error).__name__


@contextmanager
def reported_as(failure: str, *kinds: type[Exception], hint: str = "") -> Iterator[None]:
    """Turn another library's errors of those kinds into ours: the failure, the library's reason, and the hint."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(f"{failure}: {first_line(error)}{hint}") from error


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 document" and "1,200 documents"."""
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def as_size(count: float) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count:.0f}B"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
