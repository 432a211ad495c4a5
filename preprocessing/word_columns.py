"""Files with a word on each line and its annotations beside it: CoNLL's columns, and tables with a word in each row."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from conllu.parser import DEFAULT_FIELDS

from base_dacbert.errors import InputError, counted

from .delimited import SEARCH_LINES, TableFlags, fold
from .tables import PARQUET, BrokenRows, Row, is_json, read_table
from .text import content_suffix, read_lines

SUFFIXES = (".conll", ".conllu", ".conllx", ".conllup", ".cupt", ".iob", ".iob2", ".bio")
WORD_NAMES = ("words", "tokens", "word", "token", "form", "text")
TAG_NAMES = ("tags", "ner_tags", "labels", "tag", "ner_tag", "ner", "label", "pos_tags", "upos", "pos")
OUTSIDE, ENTITY_TAG = "O", re.compile(r"[BIESLUM]-[^\s-](.*[^\s,])?|[BI]")
SAMPLE_LINES = 1000  # enough to show a file's shape
MAX_SENTENCE_LINES = 100_000

_ID = re.compile(r"[0-9]{1,9}([-.][0-9]+)?")  # of a word, or else of a multiword token or an empty node
_KEY_AND_VALUE = re.compile(r"# ?[\w. -]+ =( .*)?")
_COLUMN_NAMES = re.compile(r"# ?global\.columns ?=(.*)")
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _.-]?(#|id|idx|index|no|nr|num|number)?")
_DOCUMENT_NAME = re.compile(r"doc(ument)?[ _.-]?(#|id|idx|index|no|nr|num|number)?")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Line(NamedTuple):
    where: str
    cells: list[str]


@dataclass
class Block:
    """A sentence."""

    file: "ColumnFile"
    comments: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    fault: str = ""  # in its words' numbers

    def checked_lines(self, width: int) -> list[Line]:
        """Further columns, such as those of roles, may follow CoNLL-U's."""
        if self.fault:
            raise InputError(self.fault)
        for where, cells in self.lines:
            if len(cells) < width or (len(cells) > width and not self.file.is_conllu):
                raise InputError(f"{where}: {counted(len(cells), 'column')} where {width} are expected")
        return self.lines


@dataclass(eq=False)
class ColumnFile:
    """A file's shape, as its start shows it."""

    path: Path
    flags: TableFlags
    width: int  # the number of cells on most lines
    names: tuple[str, ...]  # of the columns, in lower case, if they are known
    is_numbered: bool = False  # whether the first column counts a sentence's words
    has_tabs: bool = True  # or another delimiter than the space
    header_line: int = 0  # 0 if there is none

    @property
    def is_conllu(self) -> bool:
        return self.names == DEFAULT_FIELDS

    @cached_property
    def sample(self) -> list[Block]:
        return list(self.blocks(SAMPLE_LINES))

    def blocks(self, max_lines: int | None = None) -> Iterator[Block]:
        """The sentences, one at a time. Files that were joined repeat their header."""
        start = (self.header_line or self.flags.header_line or 1) - 1
        lines = islice(_lines(self.path, self.flags.encoding), start, max_lines and start + max_lines)
        header = next(lines)[1].cells if self.header_line else []
        kept = ((text, self._mended(text, line)) for text, line in lines if line.cells != header or not header)
        blocks = self._numbered_blocks(kept) if self.is_numbered else self._blocks(kept)
        return (block for block in blocks if block.lines)

    def word_column(self, given: str | None) -> int:
        if given is None and self.is_numbered and self.names[:1] == ("id",) and set(WORD_NAMES).isdisjoint(self.names):
            raise InputError(f"{self.path} has no words, only {', '.join(self.names)}. Add them, in a column FORM")
        at = self.column(given, WORD_NAMES, 1 if self.is_numbered else 0)
        if self.is_numbered and all(cells[at : at + 1] == ["_"] for block in self.sample for _, cells in block.lines):
            raise InputError(f"{self.path} has no words: each is _, as in a treebank whose text is distributed apart")
        return at

    def column(self, given: str | None, usual: Sequence[str], default: int) -> int:
        """Its place, from a name or a number that counts from 1."""
        if given is None:
            return next((self.names.index(name) for name in usual if name in self.names), default)
        if given.casefold() in self.names:
            return self.names.index(given.casefold())
        if given not in map(str, range(1, self.width + 1)):
            names = f"one of {', '.join(self.names)}, or " if self.names else ""
            raise InputError(f"{self.path} has no column {given!r}. Give {names}a number from 1 to {self.width}")
        return int(given) - 1

    def iob_columns(self) -> list[int]:
        """Bare letters may be grades or blood groups, and count only if they are B, I and O."""
        rows = [cells for block in self.sample for _, cells in block.lines if len(cells) == self.width]
        columns = ((at, tags) for at, tags in enumerate(zip(*rows, strict=True)) if are_mostly_iob(tags))
        return [
            at
            for at, tags in columns
            if set(tags) >= {*"BIO"} or any(tag[:2] in ("B-", "I-", "S-", "U-") for tag in tags)
        ]

    def _mended(self, text: str, line: Line) -> Line:
        """Where spaces part the columns, a space in an entity's type parts its tag too."""
        tag, *rest = line.cells[self.width - 1 :] or [""]
        if "\t" in text or not (rest and "-" in tag and ENTITY_TAG.fullmatch(tag)):
            return line
        if any(cell == OUTSIDE or ENTITY_TAG.fullmatch(cell) for cell in rest):
            return line
        return Line(line.where, [*line.cells[: self.width - 1], " ".join([tag, *rest])])

    def _blocks(self, lines: Iterable[tuple[str, Line]]) -> Iterator[Block]:
        """`#` is also a word, so a comment stands above its sentence and does not fit the columns."""
        block = Block(self)
        for text, line in lines:
            is_comment = _KEY_AND_VALUE.fullmatch(text) or (text.startswith("# ") and len(line.cells) != self.width)
            if not line.cells or line.cells[0] == "-DOCSTART-":
                yield block
                block = Block(self)
            elif block.lines or not is_comment:
                block.lines.append(line)
        yield block

    def _numbered_blocks(self, lines: Iterable[tuple[str, Line]]) -> Iterator[Block]:
        """The numbers say where a sentence starts, so that a blank line too many or too few does no harm."""
        block, comments = Block(self), list[str]()
        for text, line in lines:
            if text.lstrip().startswith("#"):
                comments += [] if _COLUMN_NAMES.fullmatch(text) else [text]
            elif line.cells and not ((found := _ID.fullmatch(line.cells[0])) and found[1]):
                if line.cells[0] in ("0", "1") and [earlier.cells[0] for earlier in block.lines[-1:]] != ["0"]:
                    yield block
                    block, comments = Block(self, comments), []
                due = str(int(block.lines[-1].cells[0]) + 1) if block.lines and not block.fault else "1"
                if line.cells[0] not in (due, "0") and not block.fault:
                    block.fault = f"{line.where}: {line.cells[0][:20]!r} stands where the word number {due} is due"
                block.lines.append(line)
        yield block


@dataclass(eq=False)
class WordRows(ColumnFile):
    """A sentence ends at a blank row, or where the column that names the sentences gets another value."""

    words: str = ""
    sentence_at: int | None = None

    def blocks(self, max_lines: int | None = None) -> Iterator[Block]:
        broken = BrokenRows(skip=True, is_quiet=True) if max_lines else BrokenRows(self.flags.skip_broken or None)
        rows = islice(
            read_table(self.path, [self.words], self.flags, broken, TAG_NAMES, without_filler=True), max_lines
        )
        for _, lines in groupby(self._with_sentences(rows), key=lambda pair: pair[0]):
            yield Block(self, lines=[line for _, line in lines])

    def _with_sentences(self, rows: Iterable[Row]) -> Iterator[tuple[object, Line]]:
        sentence: object = None
        of_documents = [at for at, name in enumerate(self.names) if _DOCUMENT_NAME.fullmatch(name)]
        for count, (where, cells) in enumerate(rows):
            line = Line(where, ["" if cell is None else str(cell).strip(" ") for cell in cells.values()])
            if self.sentence_at is None:  # the count of rows falls behind the line's number at each blank one
                sentence = int(where.rpartition(" ")[2]) - count
            else:  # a spreadsheet may name a sentence in its first row only
                own, *document = ("".join(line.cells[at : at + 1]) for at in (self.sentence_at, *of_documents))
                sentence = (own, document) if own else sentence
            yield sentence, line


def open_columns(path: Path, flags: TableFlags, word_column: str | None = None) -> ColumnFile:
    if content_suffix(path) not in SUFFIXES and (table := _as_word_rows(path, flags, word_column)):
        return table
    skip = (flags.header_line or 1) - 1
    read = list(islice(_lines(path, flags.encoding), skip, skip + SAMPLE_LINES))
    lines = [line for _, line in read]
    rows = [cells for _, cells in lines if cells and not cells[0].startswith("#")]
    if not rows:
        raise InputError(f"{path} holds no sentence")
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    is_numbered = width > 1 and sum(1 for cells in rows if _ID.fullmatch(cells[0])) > 0.9 * len(rows)

    names: tuple[str, ...] = DEFAULT_FIELDS if is_numbered and width >= len(DEFAULT_FIELDS) else ()
    given, header_line = tuple(fold(flags.column_names)), 0
    if declared := next(filter(None, (_COLUMN_NAMES.fullmatch(text) for text, _ in read)), None):
        names = tuple(declared[1].lower().split())
    elif (at := 0 if flags.header_line else _find_header(lines, given)) is not None:
        names, header_line = tuple(fold(lines[at].cells)), skip + at + 1
    if len(given) == width:
        names = given
    elif given and len(given) != width + 1:  # a test file may lack the tags
        raise InputError(f"{path} has {counted(width, 'column')}, but --column_names gives {len(given)}")
    has_tabs = 2 * sum("\t" in text.strip() for text, _ in read) > len(rows)
    return ColumnFile(path, flags, width, names, is_numbered, has_tabs, header_line)


def first_rows(path: Path, likely: Sequence[str], flags: TableFlags) -> list[Row]:
    """A look at a file that may be no table. What is wrong with it is reported when it is read."""
    try:
        rows = read_table(path, [], flags, BrokenRows(skip=True, is_quiet=True), likely, without_filler=True)
        return list(islice(rows, SAMPLE_LINES))
    except InputError:
        return []


def _as_word_rows(path: Path, flags: TableFlags, word_column: str | None) -> WordRows | None:
    """Tabs alone are read as CoNLL's columns, which have comments and no quoting."""
    wanted = fold([word_column] if word_column else WORD_NAMES)
    rows = first_rows(path, [*wanted, *TAG_NAMES], flags)
    names = tuple(fold(rows[0].cells)) if rows else ()
    words = next((name for name in wanted if name in names), None)
    sentence_at = next((at for at, name in enumerate(names) if name != words and _names_sentences(name, rows)), None)
    has_commas = content_suffix(path) == ".csv" and re.search("[,;]", next(read_lines(path, flags.encoding), ""))
    is_table = has_commas or content_suffix(path) in PARQUET or is_json(path, flags.encoding)
    if words is None and is_table:
        raise InputError(f"{path} has no column of words. Name it with --text_column_names, or see --column_names")
    if words and (is_table or sentence_at is not None):
        return WordRows(path, flags, len(names), names, words=words, sentence_at=sentence_at)
    return None


def _names_sentences(column: str, rows: list[Row]) -> bool:
    """As `17` or `Sentence: 17` does, where a column `sentence` may also hold the text."""
    cells = [str(cell) for row in rows for name, cell in row.cells.items() if fold([name]) == [column]]
    is_shared_id = column == "id" and 2 * len(list(groupby(cells))) <= len(cells)
    return bool(is_shared_id or _SENTENCE_NAME.fullmatch(column)) and all(cell.count(" ") < 2 for cell in cells)


class Evidence(IntEnum):
    """That a file has a word on each line. Short texts fall into even columns too."""

    NONE = 0
    POSSIBLE = 1  # even columns of single words, with a blank line
    LIKELY = 2  # and several such sentences, with something beside the words
    SURE = 3  # by its suffix, CoNLL-U's columns, IOB tags, or a column that names the sentences


def evidence_of_words(path: Path, flags: TableFlags, word_column: str | None) -> Evidence:
    if content_suffix(path) in SUFFIXES:
        return Evidence.SURE
    try:
        file = open_columns(path, flags, word_column)
        if file.is_numbered and file.names[:1] == ("id",) and not (file.header_line or flags.column_names):
            has_blanks = any("_" in cells for block in file.sample for _, cells in block.lines)
            return Evidence.SURE if has_blanks else Evidence.NONE  # without them, a numbered list or table
        at, rows = file.word_column(word_column), [cells for block in file.sample for _, cells in block.lines]
    except InputError:
        return Evidence.NONE
    if sum(1 for cells in rows if at < len(cells) == file.width and " " not in cells[at]) <= 0.8 * len(rows):
        return Evidence.NONE
    name, has_sentences = file.names[at] if at < len(file.names) else None, 1 < len(file.sample) < 0.8 * len(rows)
    # The code of a product may look like a tag too, as `B-12` does.
    if file.width > 1 and file.iob_columns() and (has_sentences or any(OUTSIDE in cells for cells in rows)):
        return Evidence.SURE
    if name == "text" or not has_sentences:
        return Evidence.NONE
    if isinstance(file, WordRows) and file.sentence_at is not None:
        return Evidence.SURE
    if file.width > 1 and len(file.sample) > 2 and name in (None, *WORD_NAMES):
        return Evidence.LIKELY
    return Evidence.POSSIBLE if file.has_tabs or file.width == 1 else Evidence.NONE


def are_mostly_iob(tags: Iterable[str]) -> bool:
    """Slips such as `b_PER` count for it, so that they are reported."""
    mended = (re.sub("^([BI])_", r"\1-", tag.upper()) for tag in tags)
    fits = Counter(bool(ENTITY_TAG.fullmatch(tag)) for tag in mended if tag not in (OUTSIDE, "0"))
    return bool(fits[True]) and fits[True] >= fits[False]


def write_columns(path: Path, sentences: Iterable[Iterable[Sequence[str]]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for rows in sentences:
            file.writelines("\t".join(cells) + "\n" for cells in rows)
            file.write("\n")


def _find_header(lines: list[Line], given: tuple[str, ...]) -> int | None:
    """The place of a line that names the words and the tags, unless its names are also tags, as `pos` may be."""
    for at, (_, cells) in enumerate(lines[:SEARCH_LINES]):
        names = tuple(fold(cells))
        if names == given if given else set(names) & set(WORD_NAMES) and set(names) & set(TAG_NAMES):
            column = next((column for column, name in enumerate(names) if name in TAG_NAMES), 0)
            others = (other for _, other in lines if other != cells)
            if not at or not any(other[column : column + 1] == [cells[column]] for other in others):
                return at
    return None


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[str, Line]]:
    """Each one as written, and in cells."""
    run = 0
    for number, text in enumerate(read_lines(path, encoding), start=1):
        run = run + 1 if text.strip() and not text.startswith(("1\t", "1 ")) else 0
        if run > MAX_SENTENCE_LINES:
            raise InputError(
                f"{path}, line {number}: a sentence of more than {MAX_SENTENCE_LINES:,} lines. Break it up"
            )
        yield text, Line(f"{path}, line {number}", _cells(text))


def _cells(text: str) -> list[str]:
    """Tabs part them, or else spaces. Empty ones at the end do not count, so a line of tabs is blank."""
    if not text.strip():
        return []
    text = text.rstrip(" \t")
    cells = [cell.strip(" ") for cell in (text.split("\t") if "\t" in text else re.findall("[^ ]+", text))]
    # A quote is an ordinary character, unless a spreadsheet has quoted every cell, or one that holds a quote.
    all_quoted = len(cells) > 1 and all(map(_QUOTED.fullmatch, cells))
    cells = [
        cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) and (all_quoted or '""' in cell[1:-1]) else cell
        for cell in cells
    ]
    return cells if any(cells) else []
