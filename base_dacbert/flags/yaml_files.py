# FORWARDER
"""Flags in YAML files. Values stay as typed: YAML's own types would make 1e-3 a string and 1:30:00 a number."""

from pathlib import Path

import yaml

from base_dacbert.errors import InputError
from base_dacbert.files.text import read_blocks

from .yaml_limits import MAX_CHARS, require_modest_size

Flags = dict[str, list[str]]

MERGE_KEY = "<<"
_UNSET = ("", "~", "null", "Null", "NULL")


def read_mapping(path: Path, node: yaml.Node | None = None) -> dict[str, yaml.Node]:
    """The entries of a node, or of the whole file."""
    if is_whole := node is None:
        node = _compose(path)
    if not is_whole and isinstance(node, yaml.ScalarNode) and node.value in _UNSET:
        return {}
    if not isinstance(node, yaml.MappingNode):
        where = path if node is None or is_whole else _where(path, node)
        raise InputError(f"{where} must hold one `flag: value` on each line")
    entries: dict[str, yaml.Node] = {}
    merged: dict[str, yaml.Node] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{_where(path, key)}: a name must stand before the colon, not a list or a mapping")
        if key.value == MERGE_KEY:  # the mapping's own entries win, and then those of the earlier source
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged |= {name: entry for name, entry in read_mapping(path, source).items() if name not in merged}
        elif key.value in entries:
            raise InputError(f"{_where(path, key)}: {key.value} is set twice")
        else:
            value.key_mark = key.start_mark
            entries[key.value] = value
    return merged | entries


def _compose(path: Path) -> yaml.Node | None:
    text = ""
    for block in read_blocks(path):
        if len(text := text + block) > MAX_CHARS:
            raise InputError(f"{path} has more than {MAX_CHARS:,} characters, so it is hardly a file of flags")
    try:
        require_modest_size(path, text)
        return yaml.compose(text, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # the last two for an escape such as \UFFFFFFFF
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not YAML ({getattr(error, 'problem', 'unreadable character')})") from error


def read_flags(path: Path, node: yaml.Node | None = None) -> Flags:
    flags: Flags = {}
    for name, value in read_mapping(path, node).items():
        flag, items = (
            name.lstrip("-").replace("-", "_"),
            value.value if isinstance(value, yaml.SequenceNode) else [value],
        )
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise InputError(f"{_where(path, value)}: {flag} must have a value or a list of values")
        if flag in flags:
            raise InputError(f"{_where(path, value)}: {flag} is set twice")
        flags[flag] = [item.value for item in items if item.value not in _UNSET]
    return {flag: values for flag, values in flags.items() if values}


def as_arguments(flags: Flags) -> list[str]:
    words = (
        [f"--{flag}={values[0]}"] if len(values) == 1 else [f"--{flag}", *values] for flag, values in flags.items()
    )
    return [word for of_flag in words for word in of_flag]


def _where(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {getattr(node, 'key_mark', node.start_mark).line + 1}"
