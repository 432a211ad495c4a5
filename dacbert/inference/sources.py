"""A file, or rows in memory, as examples that can be read more than once."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_header import fold
from base_dacbert.files.tables import DELIMITED, lacks_columns, read_whole_rows, whole_row
from base_dacbert.files.text import content_suffix, read_lines
from preprocessing.corpus.parsed_text import read_sentences
from preprocessing.corpus.reading_flags import ReadingFlags
from preprocessing.tasks.columns import SAMPLE_LINES, Block, ColumnFile, read_columns
from preprocessing.tasks.kinds import first_record
from preprocessing.tasks.roles import FRAME, read_propositions
from preprocessing.tasks.tags import find_word_column

from .arguments import InferenceArguments
from .examples import PAIR, TEXT, WORDS, Columns, Example, Needs, from_row
from .input_formats import format_of

logger = logging.getLogger(__name__)

Reader = Callable[[BrokenRows], Iterator[Example]]

_METADATA = re.compile(r"#\s*(sent_id|text)\s*=(.*)")


@dataclass(frozen=True)
class Source:
    """It has been read once, so that a broken row has stopped the command before the model's work."""

    name: str
    read: Reader
    skip_broken: bool | None
    size: int
    columns: list[str]  # of any row
    has_words_column: bool  # whether every row's words are in a column called `words`

    def __iter__(self) -> Iterator[Example]:
        return self.read(BrokenRows(self.skip_broken, is_quiet=True))


def open_source(
    args: InferenceArguments, needs: Needs, rows: Sequence[dict[str, Any]] | None, skip_broken: bool | None
) -> Source:
    """`rows` stand in for `--input_file`. `skip_broken` is None for a command that can leave no row out."""
    name = args.input_file or "the input"
    read = _file_reader(Path(name), args, needs) if rows is None else _memory_reader(rows, args, needs)
    broken, columns = BrokenRows(skip_broken), dict[str, Any]()
    size, empty, first_empty, first_multiline, has_words_column = 0, 0, "", "", True
    for example in broken.counted(name, read(broken)):
        size += 1
        columns |= example.columns
        has_words_column &= example.words is not None and example.columns.get("words") == example.words
        if not all(map(str.strip, example.texts)):
            empty, first_empty = empty + 1, first_empty or example.where
        if not first_multiline and any("\n" in text for text in example.texts):
            first_multiline = example.where
    if first_multiline and content_suffix(Path(name)) in DELIMITED:
        logger.warning(f"Some rows span lines. Check that a stray quote has not joined rows at {first_multiline}")
    if not size:
        raise InputError(f"{name} has no rows")
    if empty:
        logger.warning(f"{empty:,} row(s) have an empty text, and keep their place. The first is {first_empty}")
    return Source(name, read, skip_broken, size, list(columns), has_words_column)


def _file_reader(path: Path, args: InferenceArguments, needs: Needs) -> Reader:
    if (kind := format_of(path, args, needs)) == "table":
        first_row = first_record(path, args) or {}
        columns = _choose_columns(args, needs, first_row, lambda wanted: not lacks_columns(path, wanted, args))
        return lambda broken: broken.without(partial(from_row, needs), read_whole_rows(path, columns, args, broken))
    needs.check_count(max(1, len(args.text_column_names)), str(path))
    if kind == "conll":
        shape = read_columns(path, args, SAMPLE_LINES)
        word_at = find_word_column(path, shape, _word_column(shape, args, needs))
        is_wide = any(len(cells) > FRAME for block in shape.blocks for _, cells in block.lines)
        read = partial(_from_block, shape, word_at, needs.has_predicates and shape.is_conllu and is_wide)
        return lambda broken: broken.without(read, shape.blocks_in(path, args))
    return lambda _: _docbin_sentences(path) if kind == "docbin" else _lines(path, args.encoding)


def _memory_reader(rows: Sequence[dict[str, Any]], args: InferenceArguments, needs: Needs) -> Reader:
    columns = _choose_columns(args, needs, rows[0], lambda wanted: set(fold(wanted)) <= set(fold(list(rows[0]))))

    def read(numbered: tuple[int, dict[str, Any]]) -> Example:
        return from_row(needs, whole_row(f"row {numbered[0]} of the input", numbered[1], columns))

    return lambda broken: broken.without(read, enumerate(rows, start=1))


def _choose_columns(
    args: InferenceArguments, needs: Needs, first_row: dict[str, Any], are_there: Callable[[Columns], bool]
) -> Columns:
    """If the table has none of the usual ones, the likeliest are returned, and reading them names what it has."""
    if args.text_column_names:
        needs.check_count(len(args.text_column_names), "--text_column_names")
        return tuple(args.text_column_names)
    likeliest = needs.trained_on or (PAIR if needs.is_pair else TEXT)
    columns = next(filter(are_there, needs.usual_columns(first_row)), likeliest)
    if columns not in (likeliest, TEXT, PAIR, WORDS):
        logger.info(f"Reading the column(s) {' and '.join(columns)}. --text_column_names chooses others.")
    return columns


def _word_column(shape: ColumnFile, args: InferenceArguments, needs: Needs) -> str | None:
    """The flag's, or else that of training if this file has it."""
    known = {*shape.names, *(str(at + 1) for at in range(shape.width))}
    as_in_training = (name for name in needs.trained_on if needs.has_words and name.lower() in known)
    return next(chain(args.text_column_names, as_in_training), None)


def _lines(path: Path, encoding: str | None) -> Iterator[Example]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        yield Example(f"{path}, line {number}", {"text": line}, (line,))


def _docbin_sentences(path: Path) -> Iterator[Example]:
    for sentence in read_sentences(path, ReadingFlags()):
        text, words = sentence.text, [word.form for word in sentence.words]
        yield Example(sentence.where, {"text": text, "words": words}, (text,), words)


def _from_block(shape: ColumnFile, word_at: int, has_frames: bool, block: Block) -> Example:
    """Each of the file's columns becomes a list. Those of roles, which follow CoNLL-U's ten, are left out."""
    width = len(shape.names) if shape.is_conllu else max(shape.width, word_at + 1)
    for where, cells in block.checked_lines():
        if len(cells) < width or (len(cells) > width and not shape.is_conllu):
            raise InputError(f"{where}: {len(cells)} column(s) where {width} are expected")
    lists = [[cells[at] for _, cells in block.lines] for at in range(width)]
    names = [*shape.names, *(f"column_{at + 1}" for at in range(len(shape.names), width))]
    own: dict[str, Any] = {found[1]: found[2].strip() for found in map(_METADATA.fullmatch, block.comments) if found}
    own |= {"text": own.get("text") or " ".join(lists[word_at]), "words": lists[word_at]}
    others = range(1 if shape.is_numbered else 0, width)
    own |= {f"column_{at + 1}" if names[at] in own else names[at]: lists[at] for at in others if at != word_at}
    predicates = read_propositions(block).predicates if has_frames else None
    return Example(block.lines[0].where, own, (own["text"],), lists[word_at], predicates, block)
