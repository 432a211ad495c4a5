"""Sizes and times, as messages and cards show them."""

from tqdm import tqdm


def as_size(count: float) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count:.0f}B"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
