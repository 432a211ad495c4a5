"""Data in memory, where a command takes a file: a list, a data frame, or a data set of `datasets`.

It becomes a file in the cache that is named by its content, so the same data is the same file each time.
"""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import datasets
import pandas as pd
import pyarrow as pa

from base_dacbert.errors import InputError
from base_dacbert.files.storage import cache_root, checksum, remove
from preprocessing.tables import ROWS_PER_READ, classes_of, with_class_names
from preprocessing.treebanks.conllu import BLANK, Sentence, Word, new_block

Name = str | os.PathLike[str]  # of a file, a folder, or something on the Hub
Data = Name | Iterable[Any]

_LIKE_A_PATH = re.compile(r"\S*[/\\]\S*|[^\n]*\.(txt|csv|tsv|jsonl?|parquet|conllu?|spacy|gz|bz2|xz|zst)")
_NO_HEAD = (None, "None", BLANK)  # UD's data sets list multiword tokens and empty nodes among the words


def is_name(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def rows_of(data: Any, keyword: str, text_column: str = "text") -> Iterator[dict[str, Any]]:
    """Each row by its columns, in Python's own types. A bare text is a row with the one column `text_column`."""
    number = 0
    for number, item in enumerate(_items(data, keyword), start=1):
        if isinstance(item, Mapping):
            yield {str(column): _plain(value) for column, value in item.items()}
        elif isinstance(text := _plain(item), str | None):
            yield {text_column: text}
        else:
            raise InputError(
                f"{keyword}, row {number}: expected a text, or a dict such as {{{text_column!r}: ...}}, "
                f"not {type(item).__name__}"
            )
    if not number:
        raise InputError(f"{keyword} has no rows")


def _items(data: Any, keyword: str) -> Iterator[Any]:
    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise InputError(f"{keyword} has the splits {', '.join(map(str, data))}. Give one, such as data['train']")
    if isinstance(data, datasets.Dataset | datasets.IterableDataset):
        classes = classes_of(data.features.to_dict()) if data.features else {}
        yield from (with_class_names(row, classes) for row in data.with_format(None))
    elif isinstance(data, pd.DataFrame):
        if data.columns.has_duplicates:
            raise InputError(f"{keyword} has two columns named {data.columns[data.columns.duplicated()][0]!r}")
        yield from (dict(zip(data.columns, row, strict=True)) for row in data.itertuples(index=False, name=None))
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):  # a table of Arrow or Polars
        for batch in pa.table(data).to_batches(ROWS_PER_READ):
            yield from batch.to_pylist()
    elif isinstance(data, Mapping):
        if any(is_name(column) or not hasattr(column, "__len__") for column in data.values()):
            raise InputError(f"{keyword} is a dict, so each of its values must be a list. Put a single row in a list")
        if len(set(map(len, data.values()))) > 1:
            raise InputError(f"the columns of {keyword} differ in length")
        yield from (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))
    elif isinstance(data, Iterable) and not isinstance(data, bytes | set | frozenset):  # a set has no lasting order
        yield from data
    else:
        raise InputError(f"{keyword} takes a path, a list, a data frame or a data set, not {type(data).__name__}")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array or a number of NumPy or PyTorch
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value


def as_file(data: Data | None, keyword: str, cache_dir: Name | None, text_column: str = "text") -> Any:
    """For a flag that takes one file. A path stays as it is, and rows become JSON Lines."""
    if data is None or is_name(data):
        return data
    lines = (json.dumps(row, default=str) + "\n" for row in rows_of(data, keyword, text_column))
    return _store(lines, f"{keyword}.jsonl", cache_dir)


def names_files(data: object) -> bool:
    """For a flag that takes several files, where a list of strings may be their names or the texts themselves."""
    return isinstance(data, list | tuple) and bool(data) and all(map(_is_a_path, data))


def _store(lines: Iterable[str], name: str, cache_dir: Name | None) -> Name:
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


def as_treebank(data: Data | None, keyword: str, cache_dir: Name | None) -> Any:
    """Sentences with trees become CoNLL-U, and those without become text to parse. Paths and names stay."""
    if data is None or is_name(data) or names_files(data):
        return data
    rows = rows_of(data, keyword)
    first = next(rows)
    placed = ((f"{keyword}, row {number}", row) for number, row in enumerate(chain([first], rows), start=1))
    if "head" in first or "tokens" in first:
        return _store(_blocks(placed), f"{keyword}.conllu", cache_dir)
    return _store(_paragraphs(placed), f"{keyword}.txt", cache_dir)


def _blocks(rows: Iterator[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    for number, (where, row) in enumerate(rows, start=1):
        if not all(isinstance(row.get(name), list) for name in ("tokens", "head")):
            raise InputError(f"{where}: a tree needs the lists tokens and head, and may have deprel and upos")
        blanks = [BLANK] * len(row["tokens"])
        columns = [row["tokens"], row["head"], row.get("deprel") or blanks, row.get("upos") or blanks]
        if any(not isinstance(column, list) or len(column) != len(blanks) for column in columns):
            raise InputError(f"{where}: head, deprel and upos must each have one item for each of the tokens")
        words = tuple(
            Word(_in_one_cell(form), head, _in_one_cell(label), upos=_in_one_cell(upos))
            for form, head, label, upos in zip(*columns, strict=True)
            if head not in _NO_HEAD
        )
        if not words:
            raise InputError(f"{where}: no word has a head")
        yield new_block(Sentence(str(number), where, words), with_upos=True) + "\n"


def _in_one_cell(value: object) -> str:
    return BLANK if value is None else " ".join(str(value).split()) or BLANK


def _paragraphs(rows: Iterator[tuple[str, dict[str, Any]]]) -> Iterator[str]:
    for where, row in rows:
        if "text" not in row or not isinstance(row["text"], str | None):
            raise InputError(f"{where}: expected a text to parse, or a tree as the lists tokens and head")
        yield " ".join((row["text"] or "").split()) + "\n\n"
