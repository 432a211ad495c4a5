"""What the command shows as one line."""

import logging
import re
from collections.abc import Iterable


class InputError(Exception):
    """Something the user can put right. The message names the file, line or flag, the cause and the fix."""


class Stopped(KeyboardInterrupt):
    """A signal ended the work, with nothing lost."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def first_line(error: BaseException) -> str:
    """Another library's message, shortened to fit in ours."""
    first, _, rest = str(error).strip().partition("\n")
    return " ".join(f"{first} {rest}".split()) if first.rstrip().endswith(":") else first or type(error).__name__


def warn_of_unused(given: Iterable[str], unused: str, reason: str) -> None:
    """Name each of the `given` flags that matches the pattern. One script can then serve several kinds of run."""
    for flag in dict.fromkeys(given):
        if re.fullmatch(unused, flag):
            logging.getLogger(__name__).warning(f"--{flag} has no effect {reason}.")
