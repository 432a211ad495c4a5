# FORWARDER
"""Where a CSV or TSV file's header is, and which delimiter it has."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from base_dacbert.errors import InputError

from .table_flags import TableFlags
from .text import content_suffix, read_lines

logger = logging.getLogger(__name__)

DELIMITERS = "\t,;|"
SEARCH_LINES = 20  # a title or notes may stand above the header
SEARCH_CHARS = 1_000_000  # of each line
MAX_NAME_WORDS = 5
MAX_NAMES_SHOWN, MAX_NAME_CHARS_SHOWN = 20, 40

_NUMBER = re.compile(r"[-+]?[0-9][0-9.,:/-]*")


class NoSuchColumn(InputError):
    """As opposed to a table that is damaged."""


class OtherWidth(InputError):
    """The rows have more or fewer cells than `--column_names` names."""


class Header(NamedTuple):
    line: int  # 0 in a file that has none
    delimiter: str
    names: list[str]
    is_quoted: bool = False
    is_below_text: bool = False  # that the search has passed over


class _Line(NamedTuple):
    number: int
    delimiter: str
    cells: list[str]
    text: str

    @property
    def folded(self) -> list[str]:
        return fold(self.cells)

    @property
    def has_only_names(self) -> bool:
        return not any(_NUMBER.fullmatch(cell) or len(cell.split()) > MAX_NAME_WORDS for cell in self.folded)


def fold(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def shown(names: Sequence[str]) -> str:
    """For a message, though what was taken for names may be a row of long texts."""
    more = " and more" if len(names) > MAX_NAMES_SHOWN else ""
    return f"{[name[:MAX_NAME_CHARS_SHOWN] for name in names[:MAX_NAMES_SHOWN]]}{more}"


def find_header(path: Path, wanted: Sequence[str], flags: TableFlags) -> Header:
    """The first line that has most of the wanted names, unless the flags say otherwise."""
    lines = _first_lines(path, flags)
    if flags.column_names:
        return _as_named(path, lines, flags)
    names = set(fold(wanted))
    candidates = [line for line in lines if line.number == (flags.header_line or line.number)]
    if not candidates:
        raise InputError(f"{path}, line {flags.header_line} is blank. Check --header_line")
    best = max(candidates, key=lambda line: (len(names & set(line.folded)), -line.number, line.delimiter in line.text))
    found = names & set(best.folded)
    if not found:
        best = _start_of_table(candidates)
    elif not flags.header_line:
        _require_no_doubt(path, best, found, [line for line in lines if line.delimiter == best.delimiter])
    is_below_text = best.number > lines[0].number and not flags.header_line
    return Header(best.number, best.delimiter, best.cells, '"' in best.text, is_below_text)


def _first_lines(path: Path, flags: TableFlags) -> list[_Line]:
    """Each one that is not blank, as each delimiter would part it. The usual one comes first, and so wins a tie."""
    usual, skip = "," if content_suffix(path) == ".csv" else "\t", (flags.header_line or 1) - 1
    texts = (text[:SEARCH_CHARS] for text in islice(read_lines(path, flags.encoding), skip, skip + SEARCH_LINES))
    lines = []
    for number, text in enumerate(texts, start=skip + 1):
        for delimiter in dict.fromkeys(usual + DELIMITERS) if text.strip(f' "{DELIMITERS}') else ():
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
            lines.append(_Line(number, delimiter, _trimmed(cells), text))
    if not lines:
        raise InputError(f"{path} is empty" + (f" from line {flags.header_line} on" if skip else ""))
    return lines


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)]


def _start_of_table(lines: list[_Line]) -> _Line:
    """The first line of the shape that most have."""
    shapes = Counter((line.delimiter, len(line.cells)) for line in lines if len(line.cells) > 1)
    line = max(lines, key=lambda line: shapes[line.delimiter, len(line.cells)])
    return line if 2 * shapes[line.delimiter, len(line.cells)] >= len({line.number for line in lines}) else lines[0]


def _require_no_doubt(path: Path, header: _Line, found: set[str], lines: list[_Line]) -> None:
    """A cell may hold a column's name as its value, as a column `type` may hold `text`."""
    if len(found) > 1:
        return
    (name,) = found
    above = [line for line in lines if line.number < header.number]
    rivals = [line for line in above if len(line.cells) >= len(header.cells) and not re.match("#|sep=", line.text)]
    if rivals and not (header.has_only_names and above[-1].number < header.number - 1):  # a title stands apart
        raise NoSuchColumn(
            f"{path} has no column {name!r}, only {shown(rivals[0].cells)}. --help has flags that name the columns. "
            f"If the header is line {header.number}, give --header_line {header.number}; "
            "if there is none, --column_names"
        )
    if any(len(cell.split()) > MAX_NAME_WORDS and cell.endswith((".", "!")) for cell in header.folded):
        raise InputError(
            f"{path}, line {header.number} may be a row and not the header, since it holds a sentence. "
            f"Give --column_names, or --header_line {header.number}"
        )
    at = header.folded.index(name)
    again = [line for line in lines if line.folded[at : at + 1] == [name] and line.cells != header.cells]
    if again and not header.has_only_names:
        raise InputError(
            f"{path}, line {header.number} may be a row and not the header, since line {again[0].number} has {name!r} "
            f"in the same place. Give --column_names, or --header_line {header.number}"
        )


def _as_named(path: Path, lines: list[_Line], flags: TableFlags) -> Header:
    """A first line that has just those names is a header all the same."""
    names = flags.column_names
    for line in lines:
        if line.number == lines[0].number and sorted(line.folded) == sorted(fold(names)):
            return Header(line.number, line.delimiter, line.cells, '"' in line.text)
    texts = list({line.number: f"{line.text}\n" for line in lines}.values())
    fits = {  # by whole rows, since a quoted cell may span lines
        mark: sum(len(names) in (len(row), len(_trimmed(row))) for row in csv.reader(texts, delimiter=mark))
        for mark in dict.fromkeys(line.delimiter for line in lines)
    }
    if not any(fits.values()):
        width = len(_start_of_table(lines).cells)
        raise OtherWidth(f"{path} has {width} column(s), but --column_names gives {len(names)}: {shown(names)}")
    delimiter = lines[0].delimiter if len(names) == 1 else max(fits, key=fits.__getitem__)
    first = next(line for line in lines if line.delimiter == delimiter)
    if not flags.header_line and len(names) > 1 and set(enumerate(fold(names))) & set(enumerate(first.folded)):
        logger.warning(
            f"{path}, line {first.number} is read as a row. If it is a header, add --header_line {first.number}."
        )
    is_quoted = all(cell.startswith('"') and cell.endswith('"') for cell in first.text.split(delimiter))
    return Header(flags.header_line or (1 if lines[0].text.startswith("sep=") else 0), delimiter, names, is_quoted)
