# FORWARDER
"""The rows of a CSV or TSV file. Commas and semicolons come with CSV's quoting. Tabs mostly do not: in GLUE a quote is
just a character."""

import csv
import math
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from base_dacbert.errors import InputError

from .broken_rows import BrokenRows
from .table_header import Header
from .text import MAX_LINE_CHARS, read_lines

MAX_READINGS = 10  # of each line on average, as the lines after an open quote are read again
FREE_LINES = 10_000

_CSV_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)+|)"')  # in quotes, with doubled quotes or nothing inside

Cells = tuple[int, int, list[str]]  # with their first and last line

csv.field_size_limit(MAX_LINE_CHARS)  # a cell may hold a book


def read_delimited(
    path: Path, header: Header, encoding: str | None, broken: BrokenRows
) -> Iterator[tuple[str, list[str]]]:
    """Each row's place and cells."""
    if header.delimiter == "\t" and not header.is_quoted and not _needs_csv_quoting(path, header, encoding):
        rows = _tab_rows(path, header, encoding)
    else:
        rows = _csv_rows(path, header, encoding, broken)
    for where, cells in _of_width(path, rows, len(header.names), broken):
        if cells != header.names or len(cells) == 1:  # files that were joined repeat their header
            yield where, cells


def _needs_csv_quoting(path: Path, header: Header, encoding: str | None) -> bool:
    """pandas and spreadsheets quote a TSV cell that holds a line break or a tab."""
    width = len(header.names)

    def count(rows: Iterator[Cells]) -> tuple[float, int]:
        """The rows that do not fit, and those that do."""
        misfits = BrokenRows(skip=True, is_quiet=True)
        try:
            fitting = sum(1 for _ in _of_width(path, rows, width, misfits))
        except InputError:
            return math.inf, 0
        return misfits.count, fitting

    plain = count(_tab_rows(path, header, encoding))
    if width == 1:  # any line would fit, so quotes show by the lines that they join
        return count(_csv_rows(path, header, encoding, BrokenRows())) < plain
    return bool(plain[0]) and count(_csv_rows(path, header, encoding, BrokenRows()))[0] < plain[0]


def _tab_rows(path: Path, header: Header, encoding: str | None) -> Iterator[Cells]:
    for number, line in islice(enumerate(read_lines(path, encoding), start=1), header.line, None):
        yield number, number, [_unquoted(cell) for cell in line.split("\t")] if line.strip() else []


def _unquoted(cell: str) -> str:
    quoted = _CSV_QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _csv_rows(path: Path, header: Header, encoding: str | None, broken: BrokenRows) -> Iterator[Cells]:
    """A quote that is left open swallows the lines after it. Those are read again, so that only its own is lost."""
    unread = islice(read_lines(path, encoding), header.line, None)
    again: deque[str] = deque()
    taken: list[str] = []

    def lines() -> Iterator[str]:
        while (line := again.popleft() if again else next(unread, None)) is not None:
            taken.append(line)
            yield f"{line}\n"

    number, repeated = header.line + 1, 0
    while True:
        reader = csv.reader(lines(), delimiter=header.delimiter, skipinitialspace=header.delimiter != "\t", strict=True)
        try:
            for cells in reader:
                yield number, number + len(taken) - 1, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            fault = f"{path}, line {number}: a quote is not closed where its cell ends ({error})"
            broken.add(f'{fault}. Write a quote in a cell as ""')
            again.extendleft(reversed(taken[1:]))
            number, repeated = number + 1, repeated + len(taken) - 1
            taken.clear()
            if repeated > FREE_LINES + MAX_READINGS * (number + len(again)):
                raise InputError(f"{fault}. Too many lines have such quotes for --skip_broken") from error


def _of_width(path: Path, rows: Iterator[Cells], width: int, broken: BrokenRows) -> Iterator[tuple[str, list[str]]]:
    """Pass over blank lines and empty cells beyond the last column. Any other misfit is broken."""
    for first, last, cells in rows:
        if not any(cell.strip() for cell in cells) and (width > 1 or len(cells) != 1):  # a lone "" is an empty text
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            lines = f"line {first}" if first == last else f"line {first} to line {last}"
            broken.add(
                f"{path}, {lines}: {len(cells)} cell(s) where {width} are expected. "
                "A cell that holds the delimiter or a line break needs quotes"
            )
        else:
            yield f"{path}, line {first}", cells[:width]
