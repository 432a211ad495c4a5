"""Flags that are out of range, or that a run has no use for."""

import logging
import math
import re
from collections.abc import Iterable
from typing import Any

from base_dacbert.errors import InputError


def require_at_least(arguments: Any, **lowest: float) -> None:
    """Refuse flags below their lowest value. One that is not set passes."""
    for name, bound in lowest.items():
        value = getattr(arguments, name)
        if value is not None and not bound <= value < math.inf:
            raise InputError(f"--{name} must be at least {bound}, not {value}")


def require_shares(arguments: Any, *names: str) -> None:
    for name in names:
        if not 0 < getattr(arguments, name) < 1:
            raise InputError(f"--{name} must be between 0 and 1, not {getattr(arguments, name)}")


def require_positive(arguments: Any, *names: str) -> None:
    for name in names:
        if not 0 < getattr(arguments, name) < math.inf:
            raise InputError(f"--{name} must be above 0, not {getattr(arguments, name)}")


def warn_of_unused(given: Iterable[str], unused: str, reason: str) -> None:
    """Name each of the `given` flags that matches the pattern. One script can then serve several kinds of run."""
    for flag in dict.fromkeys(given):
        if re.fullmatch(unused, flag):
            logging.getLogger(__name__).warning(f"--{flag} has no effect {reason}.")
