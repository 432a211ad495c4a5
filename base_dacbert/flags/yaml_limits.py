# FORWARDER
"""Refuse YAML that is too large or too deep, also by way of its aliases, before it is built."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from base_dacbert.errors import InputError

MAX_CHARS, MAX_VALUES, MAX_DEPTH = 1_000_000, 20_000, 50


@dataclass
class _Size:
    """Of a value with its aliases written out."""

    chars: int = 0
    values: int = 1
    depth: int = 0


def require_modest_size(path: Path, text: str) -> None:
    anchors: dict[str | None, _Size] = {}
    unfinished: list[tuple[str | None, _Size]] = []
    chars = values = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        where = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, size = unfinished.pop()
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.AliasEvent) and event.anchor not in anchors:
                raise InputError(f"{where}: the alias *{event.anchor} must come after the value that it names")
            anchor = event.anchor
            size = anchors[anchor] if isinstance(event, yaml.AliasEvent) else _Size(len(getattr(event, "value", "")))
            chars, values = chars + size.chars, values + size.values
            if chars > MAX_CHARS or values > MAX_VALUES:
                raise InputError(
                    f"{where}: with its aliases written out, the file has more than {MAX_VALUES:,} values or "
                    f"{MAX_CHARS:,} characters"
                )
            if len(unfinished) + size.depth > MAX_DEPTH:
                raise InputError(f"{where}: the values are nested more than {MAX_DEPTH} levels deep")
            if isinstance(event, yaml.CollectionStartEvent):
                unfinished.append((anchor, size))
                continue
        else:
            continue
        if anchor:
            anchors[anchor] = size
        if unfinished:
            _, holder = unfinished[-1]
            holder.chars, holder.values = holder.chars + size.chars, holder.values + size.values
            holder.depth = max(holder.depth, size.depth + 1)
