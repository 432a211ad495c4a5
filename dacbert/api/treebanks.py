"""Sentences in memory as a treebank in the cache: with their trees as CoNLL-U, and without them as text to parse."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from base_dacbert.errors import InputError
from preprocessing.treebanks.conllu import BLANK, Sentence, Word, new_block

from .input_files import names_files, store
from .keywords import Name
from .rows import Data, is_name, rows_of

_NO_HEAD = (None, "None", BLANK)  # UD's data sets list multiword tokens and empty nodes among the words


def as_treebank(data: Data | None, keyword: str, cache_dir: Name | None) -> Any:
    """Paths and names stay as they are."""
    if data is None or is_name(data) or names_files(data):
        return data
    rows = rows_of(data, keyword)
    first = next(rows)
    placed = ((f"{keyword}, row {number}", row) for number, row in enumerate(chain([first], rows), start=1))
    if "head" in first or "tokens" in first:
        return store(_blocks(placed), f"{keyword}.conllu", cache_dir)
    return store(_paragraphs(placed), f"{keyword}.txt", cache_dir)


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
