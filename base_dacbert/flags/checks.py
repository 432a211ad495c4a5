"""Flags that are out of range, or that a run has no use for."""

import logging
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from base_dacbert.errors import InputError

# By the flag's name, so that it has one limit in every command. docs/data.md lists them.
LIMITS = {
    r".*(num_workers|prefetch_factor)": 1024,
    r"(.*_)?hidden_size": 16_384,
    r"(.*_)?intermediate_size": 65_536,
    r".*_(layers|heads)": 256,
    r"vocab_size": 2_000_000,
    r"max_seq_length": 65_536,
    r".*batch_size|gradient_accumulation_steps": 1_000_000,
    r"num_train_epochs": 100_000,
    r"experts|novices": 10_000,
}
MAX_FLAG_DIGITS = 15


def require_at_least(arguments: Any, **lowest: float) -> None:
    """Refuse flags below their lowest value. One that is not set passes."""
    for name, bound in lowest.items():
        value = getattr(arguments, name)
        if value is not None and not bound <= value < math.inf:
            raise InputError(f"--{name} must be at least {bound}, not {value}")


def require_within_limits(flags: Mapping[str, Any]) -> None:
    """Refuse a number that is above its flag's entry in `LIMITS`, or that has more digits than any flag needs."""
    for name, value in flags.items():
        limit = next((most for names, most in LIMITS.items() if re.fullmatch(names, name)), math.inf)
        for number in value if isinstance(value, list) else [value]:
            if isinstance(number, int) and abs(number) >= 10**MAX_FLAG_DIGITS:
                raise InputError(f"--{name} has more than {MAX_FLAG_DIGITS} digits")
            if isinstance(number, int | float) and number > limit:
                raise InputError(f"--{name} must be at most {limit:,}, not {number}")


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
