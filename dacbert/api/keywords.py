# FORWARDER
"""A function's keywords as its command's flags, so that both have the same defaults, checks and messages."""

import json
import os
from collections.abc import Mapping
from numbers import Real

import numpy as np

from base_dacbert.errors import InputError
from base_dacbert.flags.yaml_files import as_arguments

Name = str | os.PathLike[str]  # of a file, a folder, or something on the Hub


def as_flags(**keywords: object) -> list[str]:
    """None and an empty list leave a flag at its default."""
    flags = {}
    for name, value in keywords.items():
        if name in ("help", "help_all"):  # they would end the program
            raise InputError(f"{name} is no keyword. To list the flags, run the command with --help_all")
        values = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
        if words := [_as_word(name, item) for item in values if item is not None]:
            flags[name] = words
    return as_arguments(flags)


def _as_word(name: str, value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.path.expanduser(value)  # noqa: PTH111 (as a shell would; `Path` would also tidy what is no path)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Real):
        return str(value).removesuffix(".0")  # so that 2e6 will do for a whole number
    if isinstance(value, Mapping):
        return json.dumps(dict(value), default=str)
    hint = ". Save it with save_pretrained, and give the folder" if hasattr(value, "save_pretrained") else ""
    raise InputError(f"{name} takes a path, a text or a number, not an object of type {type(value).__name__}{hint}")
