# FORWARDER
from typing import Any

from .kinds import kind_of


def load_tags(name: str, files: Any, *more: Any) -> Any:
    return kind_of(files[0], [], None, more[-1], "tags")
