"""Data in memory as a file in the cache. It is named by its content, so the same data is the same file each time."""

import json
import os
import re
import uuid
from collections.abc import Iterable
from typing import Any

from base_dacbert.files.storage import cache_root, checksum, remove

from .keywords import Name
from .rows import Data, is_name, rows_of

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|[^\n]*\.(txt|csv|tsv|jsonl?|parquet|conllu?|spacy|gz|bz2|xz|zst)")


def as_file(data: Data | None, keyword: str, cache_dir: Name | None, text_column: str = "text") -> Any:
    """For a flag that takes one file. A path stays as it is, and rows become JSON Lines."""
    if data is None or is_name(data):
        return data
    lines = (json.dumps(row, default=str) + "\n" for row in rows_of(data, keyword, text_column))
    return store(lines, f"{keyword}.jsonl", cache_dir)


def names_files(data: object) -> bool:
    """For a flag that takes several files, where a list of strings may be their names or the texts themselves."""
    return isinstance(data, list | tuple) and bool(data) and all(map(_is_a_path, data))


def store(lines: Iterable[str], name: str, cache_dir: Name | None) -> Name:
    """A file that is there already is left alone, since its time of change tells the cache whether to read it."""
    folder = cache_root(os.fspath(cache_dir) if cache_dir else None) / "inputs"
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f".{uuid.uuid4().hex}.partial"
    try:
        with scratch.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
            file.writelines(lines)
        content = checksum(scratch)
        path = folder / content[:20] / name
        if not (path.is_file() and checksum(path) == content):
            path.parent.mkdir(exist_ok=True)
            scratch.replace(path)
    finally:
        remove(scratch)
    return path


def _is_a_path(item: object) -> bool:
    if isinstance(item, str):  # `Path.exists` fails on a long text
        return os.path.exists(item) or bool(_LIKE_A_PATH.fullmatch(item))  # noqa: PTH110
    return isinstance(item, os.PathLike)
