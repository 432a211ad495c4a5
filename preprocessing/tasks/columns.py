"""Files with a word on each line and its annotations beside it, as the CoNLL tasks have them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from conllu.parser import DEFAULT_FIELDS

from base_dacbert.errors import InputError
from base_dacbert.files.storage import atomically
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.table_header import SEARCH_LINES, fold
from base_dacbert.files.text import content_suffix, read_lines
from preprocessing.treebanks.conllu import MAX_SENTENCE_LINES

SUFFIXES = (".conll", ".conllu", ".conllx", ".conllup", ".cupt", ".iob", ".iob2", ".bio")
WORD_NAMES = ("words", "tokens", "word", "token", "form", "text")
TAG_NAMES = ("tags", "ner_tags", "labels", "tag", "ner", "label", "pos_tags", "upos", "pos")
SAMPLE_LINES = 1000  # enough to show a file's shape

_ID = re.compile(r"[0-9]{1,9}([-.][0-9]+)?")  # of a word, or else of a multiword token or an empty node
_KEY_AND_VALUE = re.compile(r"# ?[\w. -]+ =( .*)?")
_COLUMN_NAMES = re.compile(r"# ?global\.columns ?=(.*)")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Line(NamedTuple):
    where: str
    cells: list[str]


@dataclass
class Block:
    """A sentence."""

    comments: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    fault: str = ""  # in its words' numbers

    def checked_lines(self) -> list[Line]:
        if self.fault:
            raise InputError(self.fault)
        return self.lines


@dataclass(frozen=True)
class ColumnFile:
    blocks: list[Block]
    width: int  # the number of cells on most lines
    is_numbered: bool  # whether the first column counts a sentence's words
    names: tuple[str, ...]  # of the columns, in lower case, if they are known
    header_line: int  # 0 if there is none

    @property
    def is_conllu(self) -> bool:
        return self.names == DEFAULT_FIELDS

    def blocks_in(self, path: Path, flags: TableFlags, max_lines: int | None = None) -> Iterator[Block]:
        """The sentences of a file of this shape, one at a time. Files that were joined repeat their header."""
        start = (self.header_line or flags.header_line or 1) - 1
        lines = islice(_lines(path, flags.encoding), start, max_lines and (flags.header_line or 1) - 1 + max_lines)
        header = next(lines)[1].cells if self.header_line else []
        kept = ((text, line) for text, line in lines if line.cells != header or not header)
        blocks = _numbered_blocks(kept) if self.is_numbered else _blocks(kept, self.width)
        return (block for block in blocks if block.lines)


def read_columns(path: Path, flags: TableFlags, max_lines: int | None = None) -> ColumnFile:
    """With `max_lines`, the shape is that of the file's start, and `blocks_in` can then stream the whole file."""
    skip = (flags.header_line or 1) - 1
    read = list(islice(_lines(path, flags.encoding), skip, max_lines and skip + max_lines))
    lines = [line for _, line in read]
    rows = [cells for _, cells in lines if cells and not cells[0].startswith("#")]
    if not rows:
        raise InputError(f"{path} holds no sentence")
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    is_numbered = width > 1 and sum(1 for cells in rows if _ID.fullmatch(cells[0])) > 0.9 * len(rows)

    names: tuple[str, ...] = DEFAULT_FIELDS if is_numbered and width >= len(DEFAULT_FIELDS) else ()
    given, header_line = tuple(fold(flags.column_names)), 0
    if declared := _COLUMN_NAMES.fullmatch(next(text for text, _ in read if text.strip())):
        names = tuple(declared[1].lower().split())
    elif (at := 0 if flags.header_line else _find_header(lines, given)) is not None:
        names, header_line = tuple(fold(lines[at].cells)), skip + at + 1
    if len(given) == width:
        names = given
    elif given and len(given) != width + 1:  # a test file may lack the tags
        raise InputError(f"{path} has {width} column(s), but --column_names gives {len(given)}")
    file = ColumnFile([], width, is_numbered, names, header_line)
    file.blocks.extend(file.blocks_in(path, flags, max_lines))
    return file


def _find_header(lines: list[Line], given: tuple[str, ...]) -> int | None:
    """The place of a line that names the words and the tags, unless its names are also tags, as `pos` may be."""
    for at, (_, cells) in enumerate(lines[:SEARCH_LINES]):
        names = tuple(fold(cells))
        if names == given if given else set(names) & set(WORD_NAMES) and set(names) & set(TAG_NAMES):
            column = next((column for column, name in enumerate(names) if name in TAG_NAMES), 0)
            others = (other for _, other in lines[:SAMPLE_LINES] if other != cells)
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


def has_a_word_on_each_line(path: Path, encoding: str | None) -> bool:
    """By its suffix, or else by short cells in even columns, with sentences among them."""
    if content_suffix(path) in SUFFIXES:
        return True
    texts = list(islice(read_lines(path, encoding), SAMPLE_LINES))
    rows = [cells for text in texts if (cells := _cells(text)) and not text.startswith("#")]
    if not rows or (content_suffix(path) == ".csv" and re.search("[,;]", "".join(rows[0]))):
        return False
    if _ID.fullmatch(rows[0][0]) and len(rows[0]) >= len(DEFAULT_FIELDS) and " " not in "".join(rows[0]):
        return True
    widths = Counter(len(cells) for cells in rows if len(cells) > 1 and " " not in "".join(cells))
    has_gaps = any(text.strip() and not before.strip() for before, text in pairwise(texts))
    return has_gaps and max(widths.values(), default=0) > 0.8 * len(rows)


def write_columns(path: Path, sentences: Iterable[Iterable[Sequence[str]]]) -> None:
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for rows in sentences:
            file.writelines("\t".join(cells) + "\n" for cells in rows)
            file.write("\n")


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


def _blocks(lines: Iterable[tuple[str, Line]], width: int) -> Iterator[Block]:
    """`#` is also a word, so a comment stands above its sentence and does not fit the columns."""
    block = Block()
    for text, line in lines:
        is_comment = _KEY_AND_VALUE.fullmatch(text) or (text.startswith("# ") and len(line.cells) != width)
        if not line.cells or line.cells[0] == "-DOCSTART-":
            yield block
            block = Block()
        elif block.lines or not is_comment:
            block.lines.append(line)
    yield block


def _numbered_blocks(lines: Iterable[tuple[str, Line]]) -> Iterator[Block]:
    """The numbers say where a sentence starts, so that a blank line too many or too few does no harm."""
    block, comments = Block(), []
    for text, line in lines:
        if text.lstrip().startswith("#"):
            comments.append(text)
        elif line.cells and not ((found := _ID.fullmatch(line.cells[0])) and found[1]):
            if line.cells[0] in ("0", "1") and [earlier.cells[0] for earlier in block.lines[-1:]] != ["0"]:
                yield block
                block, comments = Block(comments), []
            due = str(int(block.lines[-1].cells[0]) + 1) if block.lines and not block.fault else "1"
            if line.cells[0] not in (due, "0") and not block.fault:
                block.fault = f"{line.where}: {line.cells[0][:20]!r} stands where the word number {due} is due"
            block.lines.append(line)
    yield block
