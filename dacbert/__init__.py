"""The `dacbert` command and the analyses, each imported when first used. The model is in `modeling_dacbert`."""

from typing import TYPE_CHECKING, Any

from dacbert.imports import import_ours

if TYPE_CHECKING:
    from analysis.explain import explain
    from analysis.explanation import Explanation
    from preprocessing.errors import InputError

__version__ = "0.1.0"
__all__ = ["Explanation", "InputError", "__version__", "explain"]

_HOMES = {"explain": "analysis.explain", "Explanation": "analysis.explanation", "InputError": "preprocessing.errors"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dacbert' has no attribute {name!r}")
    return getattr(import_ours(_HOMES[name]), name)
