"""Named columns from CSV, TSV, JSON Lines and Parquet. A row is never dropped or merged in silence."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from base_dacbert.errors import InputError, reported_as

from .text import MAX_LINE_CHARS, content_suffix, read_lines

DELIMITED, JSON_LINES, PARQUET = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json"), (".parquet",)
DELIMITERS = "\t,;|"
HEADER_SEARCH_LINES = 20  # a title or notes may stand above the header
ROWS_PER_READ = 256

Row = tuple[str, list[Any]]  # where it is, for messages, and its values

_CSV_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)+|)"')  # in quotes, with doubled quotes or nothing inside
_SURROGATE = re.compile("[\ud800-\udfff]")

csv.field_size_limit(MAX_LINE_CHARS)  # a cell may hold a book


def read_table(path: Path, columns: Sequence[str], encoding: str | None = None) -> Iterator[Row]:
    """Yield the values of `columns` in each row. Their names match in any letter case."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if content_suffix(path) in PARQUET:
        return _parquet_rows(path, columns)
    is_json = content_suffix(path) in JSON_LINES or starts_as_json(path, encoding)
    return _json_rows(path, encoding, columns) if is_json else _delimited_rows(path, encoding, columns)


def starts_as_json(path: Path, encoding: str | None) -> bool:
    """JSON Lines under any name, as WikiExtractor writes them, for one."""
    first = next((line for line in read_lines(path, encoding) if line.strip()), "")
    try:
        return first.lstrip().startswith("{") and bool(json.loads(first, strict=False))
    except ValueError:
        return False


def read_tsv_without_header(path: Path, width: int, encoding: str | None) -> Iterator[Row]:
    return _rows_of_width(path, _tab_rows(path, encoding, 0), width)


def find_columns(wanted: Sequence[str], present: Sequence[str], where: object) -> list[int]:
    folded = [name.strip().casefold() for name in present]
    for name in wanted:
        if name.casefold() not in folded:
            raise InputError(f"{where} has no column {name!r}, only {list(present)}. See the --..._column_name flags")
        if (present.count(name) or folded.count(name.casefold())) > 1:
            raise InputError(f"{where} has two columns named {name!r}")
    return [present.index(name) if name in present else folded.index(name.casefold()) for name in wanted]


def _json_rows(path: Path, encoding: str | None, columns: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            record = json.loads(line, strict=False)
        except json.JSONDecodeError as error:
            raise InputError(f"{where}: not JSON ({error.msg}). Write one whole object on each line") from error
        if not isinstance(record, dict):
            raise InputError(f'{where}: expected one object on each line, such as {{"{columns[0]}": "..."}}')
        values = list(record.values())
        values = [values[index] for index in find_columns(columns, list(record), where)]
        # JSON can hold half a surrogate pair, which UTF-8 cannot.
        yield where, [_SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value for value in values]


def _parquet_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    with reported_as(f"cannot read {path} as Parquet", pa.ArrowException, OSError), pq.ParquetFile(path) as file:
        present = file.schema_arrow.names
        names = [present[index] for index in find_columns(columns, present, path)]
        records = (row for batch in file.iter_batches(ROWS_PER_READ, columns=names) for row in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            yield f"{path}, row {number}", [record[name] for name in names]


def _delimited_rows(path: Path, encoding: str | None, columns: Sequence[str]) -> Iterator[Row]:
    """Commas and semicolons come with CSV's quoting. Tabs mostly do not: in GLUE a quote is just a character."""
    header_line, delimiter, header, is_quoted = _find_header(path, encoding, columns)
    indices = find_columns(columns, header, path)
    rows = _csv_rows(path, encoding, delimiter, header_line)
    if delimiter == "\t" and not is_quoted and not _needs_csv_quoting(path, encoding, header_line, len(header)):
        rows = _tab_rows(path, encoding, header_line)
    for where, cells in _rows_of_width(path, rows, len(header)):
        if cells != header or len(header) == 1:  # files that were joined repeat their header
            yield where, [cells[index] for index in indices]


def _find_header(path: Path, encoding: str | None, columns: Sequence[str]) -> tuple[int, str, list[str], bool]:
    """The first line that has most of the wanted names: its number, delimiter and cells, and whether it has quotes."""
    wanted = {name.casefold() for name in columns}
    usual = "," if content_suffix(path) == ".csv" else "\t"
    candidates = []
    for number, line in enumerate(islice(read_lines(path, encoding), HEADER_SEARCH_LINES), start=1):
        for delimiter in DELIMITERS if line.strip() else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"))
            while cells and not cells[-1].strip():
                cells.pop()
            found = len(wanted & {cell.strip().casefold() for cell in cells})
            rank = (found, -number, delimiter in line, delimiter == usual)
            candidates.append((rank, (number, delimiter, cells, '"' in line)))
    if not candidates:
        raise InputError(f"{path} is empty")
    return max(candidates)[1]


def _needs_csv_quoting(path: Path, encoding: str | None, skip: int, width: int) -> bool:
    """pandas and spreadsheets quote a TSV cell that holds a line break or a tab."""

    def count(rows: Iterator[tuple[int, list[str]]]) -> int | None:
        try:
            return sum(1 for _ in _rows_of_width(path, rows, width))
        except InputError:
            return None

    plain = count(_tab_rows(path, encoding, skip))
    if plain is not None and width > 1:  # with one column, any line would fit
        return False
    return count(_csv_rows(path, encoding, "\t", skip)) not in (None, plain)


def _tab_rows(path: Path, encoding: str | None, skip: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(islice(read_lines(path, encoding), skip, None), start=skip + 1):
        yield number, [_unquoted(cell) for cell in line.split("\t")] if line.strip() else []


def _unquoted(cell: str) -> str:
    quoted = _CSV_QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _csv_rows(path: Path, encoding: str | None, delimiter: str, skip: int) -> Iterator[tuple[int, list[str]]]:
    lines = (f"{line}\n" for line in islice(read_lines(path, encoding), skip, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    number = skip + 1
    try:
        for cells in reader:
            yield number, cells
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{path}, line {number}: a quote is not closed where its cell ends ({error}). Write a quote in a cell as ""'
        ) from error


def _rows_of_width(path: Path, rows: Iterator[tuple[int, list[str]]], width: int) -> Iterator[Row]:
    """Pass over blank lines and empty cells beyond the last column, and refuse any other misfit."""
    for number, cells in rows:
        if not any(cell.strip() for cell in cells) and (width > 1 or len(cells) != 1):  # a lone "" is an empty text
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}, line {number}: {len(cells)} cell(s) where {width} are expected. "
                "A cell that holds the delimiter or a line break needs quotes"
            )
        yield f"{path}, line {number}", cells[:width]
