"""Typed settings: dataclasses made from a mapping of flags, whether the command line, Python or YAML gave it."""

import logging
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, fields
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from base_dacbert.errors import InputError, did_you_mean

Flags = Mapping[str, Any]  # by name. A value is a word, a Python value, or a list of either
Kind = TypeVar("Kind")

# By the flag's name, so that it has one limit in every command.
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
_TRUTH = dict.fromkeys(("true", "yes", "t", "y", "1"), True) | dict.fromkeys(("false", "no", "f", "n", "0"), False)
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


@dataclass(frozen=True)
class Flag:
    """What a field of a dataclass takes. One whose `kind` is `object` takes Python's objects, and no words."""

    name: str
    kind: type
    is_list: bool
    choices: tuple[Any, ...]
    default: Any  # `MISSING` if the flag is required
    help: str

    @classmethod
    def of(cls, field: Field[Any], hint: Any) -> "Flag":
        if get_origin(hint) in (Union, UnionType):
            members = [member for member in get_args(hint) if member is not NoneType]
            hint = next((kind for kind in (str, float) if kind in members), members[0])
        if is_list := get_origin(hint) in (list, Sequence):
            (hint,) = get_args(hint)
        choices = get_args(hint) if get_origin(hint) is Literal else tuple(field.metadata.get("choices", ()))
        if isinstance(hint, type) and issubclass(hint, Enum):
            choices = tuple(member.value for member in hint)
        kind = type(choices[0]) if choices else hint if hint in (str, Path, bool, int, float) else object
        default = field.default if field.default_factory is MISSING else field.default_factory()
        return cls(field.name, kind, is_list, choices, default, field.metadata.get("help", ""))

    def typed(self, given: Any) -> Any:
        """None if nothing is given."""
        given = given.tolist() if hasattr(given, "tolist") else given  # NumPy's arrays and numbers
        items = given if isinstance(given, list | tuple | range) else [given]
        values = [self._value(item) for item in items if item is not None]
        if len(values) > 1 and not self.is_list:
            raise InputError(f"--{self.name} takes one value, not {len(values)}")
        return None if not values else values if self.is_list else values[0]

    def _value(self, given: Any) -> Any:
        if self.kind is object or (isinstance(given, Mapping) and self.name.endswith("_kwargs")):
            return given
        given = given.item() if hasattr(given, "dtype") else given
        if not isinstance(given, str | os.PathLike | int | float):
            hint = ". Save it with save_pretrained, and give the folder" if hasattr(given, "save_pretrained") else ""
            raise InputError(
                f"{self.name} takes a path, a text or a number, not an object of type {type(given).__name__}{hint}"
            )
        word = os.fspath(given) if isinstance(given, str | os.PathLike) else str(given).removesuffix(".0")
        if self.choices:
            by_word = {str(choice).lower(): choice for choice in self.choices}
            if word.lower() not in by_word:
                raise InputError(f"--{self.name} takes {', '.join(map(str, self.choices))}, not {word!r}")
            return by_word[word.lower()]
        if self.kind not in _EXPECTED:
            return self.kind(os.path.expanduser(word) if word.startswith("~/") else word)  # noqa: PTH111 (`Path` would tidy it)
        with suppress(KeyError, ValueError):
            return _TRUTH[word.lower()] if self.kind is bool else self._within_limits(self.kind(word))
        raise InputError(f"--{self.name} takes {_EXPECTED[self.kind]}, not {word!r:.60}")

    def _within_limits(self, number: float) -> float:
        if isinstance(number, int) and abs(number) >= 10**MAX_FLAG_DIGITS:
            raise InputError(f"--{self.name} has more than {MAX_FLAG_DIGITS} digits")
        limit = next((most for names, most in LIMITS.items() if re.fullmatch(names, self.name)), math.inf)
        if number > limit:
            raise InputError(f"--{self.name} must be at most {limit:,}, not {number}")
        return number


def flags_of(kinds: Sequence[Any]) -> dict[str, Flag]:
    """The flags that these dataclasses take."""
    refused = refused_by(kinds)
    return {flag.name: flag for kind in kinds for flag in _fields_of(kind) if flag.name not in refused}


def refused_by(kinds: Sequence[Any]) -> dict[str, str]:
    """A dataclass's `refused_flags()` names flags that it inherits but cannot honour, each with the reason."""
    return {name: reason for kind in kinds for name, reason in getattr(kind, "refused_flags", dict)().items()}


@cache
def _fields_of(kind: Any) -> list[Flag]:
    hints = get_type_hints(kind)
    return [Flag.of(field, hints[field.name]) for field in fields(kind) if field.init]


def typed_flags(kinds: Sequence[Any], flags: Flags, where: str = "") -> dict[str, Any]:
    """The values in their fields' types. None and an empty list are left out, as flags that were not given.

    Args:
        where: Goes before a message, as in "recipe mine.yaml: ".
    """
    known, refused, typed = flags_of(kinds), refused_by(kinds), {}
    try:
        for name, given in flags.items():
            if name in known:
                typed[name] = known[name].typed(given)
            elif name not in refused:
                hint = did_you_mean(name, known, "--") or ". --help_all lists the flags"
                raise InputError(f"unknown flag --{name}{hint}")
            elif given is not None:
                raise InputError(f"--{name} is not supported: {refused[name]}")
    except InputError as error:
        raise InputError(f"{where}{error}") from None
    return {name: value for name, value in typed.items() if value is not None}


def make_settings(kinds: Sequence[Any], flags: Flags) -> tuple[Any, ...]:
    """One of each dataclass. Each checks its own values as it is made."""
    values = typed_flags(kinds, flags)
    if missing := [name for name, flag in flags_of(kinds).items() if flag.default is MISSING and name not in values]:
        raise InputError(f"--{missing[0]} is required")
    return tuple(
        kind(**{flag.name: values[flag.name] for flag in _fields_of(kind) if flag.name in values}) for kind in kinds
    )


def from_flags(kind: type[Kind], flags: Flags) -> Kind:
    return make_settings([kind], flags)[0]


def not_at_default(settings: Any) -> list[str]:
    return [name for name, flag in flags_of([type(settings)]).items() if getattr(settings, name) != flag.default]


def require_at_least(settings: Any, **lowest: float) -> None:
    """Refuse flags below their lowest value. One that is not set passes."""
    for name, bound in lowest.items():
        value = getattr(settings, name)
        if value is not None and not bound <= value < math.inf:
            raise InputError(f"--{name} must be at least {bound}, not {value}")


def require_shares(settings: Any, *names: str) -> None:
    for name in names:
        if not 0 < getattr(settings, name) < 1:
            raise InputError(f"--{name} must be between 0 and 1, not {getattr(settings, name)}")


def require_positive(settings: Any, *names: str) -> None:
    for name in names:
        if not 0 < getattr(settings, name) < math.inf:
            raise InputError(f"--{name} must be above 0, not {getattr(settings, name)}")


def warn_of_unused(given: Iterable[str], unused: str, reason: str) -> None:
    """Name each of the `given` flags that matches the pattern. One script can then serve several kinds of run."""
    for flag in dict.fromkeys(given):
        if re.fullmatch(unused, flag):
            logging.getLogger(__name__).warning(f"--{flag} has no effect {reason}.")


class _AsTyped(yaml.SafeLoader):
    """Values stay words: YAML's own types would make 1e-3 a string, 1:30:00 a number and the language `no` false."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return tag if kind is not yaml.ScalarNode or tag.endswith((":null", ":merge")) else self.DEFAULT_SCALAR_TAG

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
            if key.value in seen:  # PyYAML would keep the last in silence
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), Loader=_AsTyped)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:  # ValueError: an escape out of range
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = "save it as UTF-8" if isinstance(error, yaml.reader.ReaderError) else getattr(error, "problem", error)
        raise InputError(f"{where}: cannot be read as YAML ({problem})") from error


def as_words(entries: Any, where: object) -> dict[str, list[str]]:
    """The flags in a mapping that `read_yaml` gave, each with its list of words."""
    if not isinstance(entries, Mapping):
        raise InputError(f"{where} must hold one `flag: value` on each line")
    flags: dict[str, list[str]] = {}
    for key, value in entries.items():
        name, items = str(key).lstrip("-").replace("-", "_"), value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items):
            raise InputError(f"{where}: {name} must have a value or a list of values")
        if name in flags:
            raise InputError(f"{where}: {name} is set twice")
        flags[name] = [str(item) for item in items if item not in (None, "")]
    return {name: words for name, words in flags.items() if words}


def read_flags(path: Path) -> dict[str, list[str]]:
    return as_words(read_yaml(path), path)
