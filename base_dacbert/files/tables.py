# FORWARDER
"""Named columns from CSV, TSV, JSON and Parquet. A row is never dropped or merged in silence."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from base_dacbert.errors import InputError, reported_as

from .broken_rows import BrokenRows
from .delimited import read_delimited
from .json_records import Record, read_json_records, starts_as_json
from .table_flags import TableFlags
from .table_header import NoSuchColumn, find_header, fold, shown
from .text import content_suffix
from .unpacking import require_modest_expansion

logger = logging.getLogger(__name__)

DELIMITED, JSON, PARQUET = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json"), (".parquet",)
ROWS_PER_READ = 256

Row = tuple[str, list[Any]]  # where it is, for messages, and its values

_SURROGATE = re.compile("[\ud800-\udfff]")


class WholeRow(NamedTuple):
    where: str
    values: list[Any]  # of the columns that were asked for
    record: dict[str, Any]


def read_table(
    path: Path, columns: Sequence[str], flags: TableFlags | None = None, broken: BrokenRows | None = None
) -> Iterator[Row]:
    """Yield the values of `columns` in each row. Their names match in any letter case.

    Args:
        broken: Gets the rows that cannot be read. Without it, the first is refused.
    """
    rows = _read(path, columns, flags or TableFlags(), broken or BrokenRows(), is_whole=False)
    return ((row.where, row.values) for row in rows)


def read_whole_rows(path: Path, columns: Sequence[str], flags: TableFlags, broken: BrokenRows) -> Iterator[WholeRow]:
    """As `read_table`, with the other columns too."""
    return _read(path, columns, flags, broken, is_whole=True)


def whole_row(where: str, record: dict[str, Any], columns: Sequence[str]) -> WholeRow:
    values = list(record.values())
    values = [values[index] for index in find_columns(columns, list(record), where)]
    # JSON and Python can hold half a surrogate pair, which UTF-8 cannot.
    values = [_SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value for value in values]
    return WholeRow(where, values, record)


def _read(
    path: Path, columns: Sequence[str], flags: TableFlags, broken: BrokenRows, is_whole: bool
) -> Iterator[WholeRow]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if content_suffix(path) in PARQUET:
        return _parquet_rows(path, columns, is_whole)
    if is_json(path, flags.encoding):
        return _json_rows(path, columns, flags.encoding, broken)
    return _delimited_rows(path, columns, flags, broken)


def lacks_columns(path: Path, columns: Sequence[str], flags: TableFlags) -> bool:
    """A table that is damaged does not: it is refused when it is read."""
    try:
        next(read_table(path, columns, flags, BrokenRows(is_quiet=True)), None)
    except InputError as error:
        return isinstance(error, NoSuchColumn)
    return False


def is_json(path: Path, encoding: str | None) -> bool:
    return content_suffix(path) in JSON or (content_suffix(path) not in PARQUET and starts_as_json(path, encoding))


def find_columns(wanted: Sequence[str], present: Sequence[str], where: object, hint: str = "") -> list[int]:
    folded = fold(present)
    for name in wanted:
        if name.casefold() not in folded:
            raise NoSuchColumn(
                f"{where} has no column {name!r}, only {shown(present)}. --help has flags that name the columns{hint}"
            )
        if (present.count(name) or folded.count(name.casefold())) > 1:
            raise InputError(f"{where} has two columns named {name!r}")
    return [present.index(name) if name in present else folded.index(name.casefold()) for name in wanted]


def unwrapped_records(path: Path, columns: Sequence[str], encoding: str | None, broken: BrokenRows) -> Iterator[Record]:
    """An object without any of `columns` stands for the records in it, as `{"data": [...]}` does, if they have one."""
    wanted = set(fold(columns))

    def is_row(value: Any) -> bool:
        return isinstance(value, dict) and not wanted.isdisjoint(fold(list(value)))

    for record in _as_rows(read_json_records(path, encoding, broken), wanted):
        members = record.value.items() if isinstance(record.value, dict) and not is_row(record.value) else ()
        lists = {key: rows for key, rows in members if isinstance(rows, list) and rows and is_row(rows[0])}
        if len(lists) != 1:  # such as train and test, which should not be mixed
            yield record
            continue
        ((key, rows),) = lists.items()
        for number, row in enumerate(rows, start=1):
            yield Record(f"{record.where}, {key[:40]!r} item {number}", row, is_wrapped=True)


def _as_rows(records: Iterator[Record], wanted: set[str]) -> Iterator[Record]:
    """A file's only object may hold whole columns, as `{"text": [...], "label": [...]}` does."""
    start = list(islice(records, 1))
    if start and _holds_columns(start[0].value, wanted):
        start += islice(records, 1)
        if len(start) == 1:
            where, columns = start.pop()[:2]
            for number, values in enumerate(zip(*columns.values(), strict=True), start=1):
                yield Record(f"{where}, item {number}", dict(zip(columns, values, strict=True)), is_wrapped=True)
    yield from chain(start, records)


def _holds_columns(value: Any, wanted: set[str]) -> bool:
    """A list of words is one sentence."""
    if not isinstance(value, dict) or not all(isinstance(cells, list) and cells for cells in value.values()):
        return False
    firsts = dict(zip(fold(list(value)), (cells[0] for cells in value.values()), strict=True))
    is_sentence = any(isinstance(firsts.get(name), str) for name in ("words", "tokens"))
    return not (is_sentence or wanted.isdisjoint(firsts)) and len(set(map(len, value.values()))) == 1


def _json_rows(path: Path, columns: Sequence[str], encoding: str | None, broken: BrokenRows) -> Iterator[WholeRow]:
    records, read = unwrapped_records(path, columns, encoding, broken), partial(_json_row, columns)
    if not broken.skip:  # if the first does not fit, the fault is hardly that record's alone
        yield from map(read, islice(records, 1))
    yield from broken.without(read, records)


def _json_row(columns: Sequence[str], record: Record) -> WholeRow:
    where, value = record.where, record.value
    if isinstance(value, str | None) and len(columns) == 1:
        value = {columns[0]: value}
    if not isinstance(value, dict):
        raise InputError(f'{where}: expected an object, such as {{"{columns[0]}": "..."}}')
    return whole_row(where, value, columns)


def parquet_records(path: Path, columns: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    """Its pages are compressed, and a text that is repeated is stored once."""
    failures = (pa.ArrowException, OSError, UnicodeDecodeError)
    with reported_as(f"cannot read {path} as Parquet", *failures), pq.ParquetFile(path) as file:
        present, packed, unpacked = file.schema_arrow.names, path.stat().st_size, 0
        names = columns and [present[index] for index in find_columns(columns, present, path)]
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        require_modest_expansion(path, packed, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
        for batch in file.iter_batches(ROWS_PER_READ, columns=names):
            require_modest_expansion(path, packed, unpacked := unpacked + batch.nbytes)
            yield from (batch.select(names) if names else batch).to_pylist()


def _parquet_rows(path: Path, columns: Sequence[str], is_whole: bool) -> Iterator[WholeRow]:
    for number, record in enumerate(parquet_records(path, None if is_whole else columns), start=1):
        where = f"{path}, row {number}"
        yield whole_row(where, record, columns) if is_whole else WholeRow(where, list(record.values()), record)


def _delimited_rows(path: Path, columns: Sequence[str], flags: TableFlags, broken: BrokenRows) -> Iterator[WholeRow]:
    header = find_header(path, columns, flags)
    hint = "" if flags.column_names else ", or --column_names if the file has no header"
    indices = find_columns(columns, header.names, path, hint)
    if header.is_below_text and not broken.is_quiet:
        logger.info(f"{path}: line {header.line} is taken for the header, below a title. --header_line overrides this.")
    seen: Counter[str] = Counter()
    names = []
    for name in header.names:  # a spreadsheet's columns may share a name, or have none
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}.{seen[name] - 1}")
    for where, cells in read_delimited(path, header, flags.encoding, broken):
        yield WholeRow(where, [cells[index] for index in indices], dict(zip(names, cells, strict=True)))
