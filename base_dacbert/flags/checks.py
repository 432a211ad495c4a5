# FORWARDER
import math
import re
from collections.abc import Mapping
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.settings import LIMITS as LIMITS
from base_dacbert.settings import MAX_FLAG_DIGITS as MAX_FLAG_DIGITS
from base_dacbert.settings import require_at_least as require_at_least
from base_dacbert.settings import require_positive as require_positive
from base_dacbert.settings import require_shares as require_shares
from base_dacbert.settings import warn_of_unused as warn_of_unused


def require_within_limits(flags: Mapping[str, Any]) -> None:
    """Refuse a number that is above its flag's entry in `LIMITS`, or that has more digits than any flag needs."""
    for name, value in flags.items():
        limit = next((most for names, most in LIMITS.items() if re.fullmatch(names, name)), math.inf)
        for number in value if isinstance(value, list) else [value]:
            if isinstance(number, int) and abs(number) >= 10**MAX_FLAG_DIGITS:
                raise InputError(f"--{name} has more than {MAX_FLAG_DIGITS} digits")
            if isinstance(number, int | float) and number > limit:
                raise InputError(f"--{name} must be at most {limit:,}, not {number}")
