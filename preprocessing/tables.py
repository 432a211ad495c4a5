"""CSV, TSV, JSON, Parquet and the Hub's data sets as rows that know their place, and tables for a spreadsheet.

A row is never dropped or merged in silence, and no cell's type is guessed.
"""

import csv
import io
import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import try_to_load_from_cache

from base_dacbert.errors import InputError, counted, reported_as
from base_dacbert.files.storage import atomically

from .delimited import DELIMITED, NoSuchColumn, TableFlags, find_columns, fold, read_delimited
from .json_records import read_json, starts_as_json
from .text import content_suffix, require_modest_expansion

logger = logging.getLogger(__name__)

JSON, PARQUET = (".jsonl", ".ndjson", ".json"), (".parquet",)
TABLES = DELIMITED + JSON + PARQUET
MAX_LISTED = 50  # broken rows of one file
ROWS_PER_READ = 256
PIECE_BYTES = 20_000_000  # of a data set that is downloaded: a few seconds of reading
WHOLE = (0, 1)  # a data set's first piece of one

_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]+([eE][+-]?\d+)?$).)", re.DOTALL)

Item = TypeVar("Item")
Result = TypeVar("Result")


class Row(NamedTuple):
    where: str  # the file and the line, for messages
    cells: dict[str, Any]

    def values(self, columns: Sequence[str]) -> list[Any]:
        """Names match in any letter case. JSON and Python can hold half a surrogate pair, which UTF-8 cannot."""
        is_exact = all(name in self.cells for name in columns)
        names = columns if is_exact else find_columns(columns, list(self.cells), self.where)
        values = (self.cells[name] for name in names)
        return [_SURROGATE.sub("\ufffd", one) if isinstance(one, str) and not one.isascii() else one for one in values]


@dataclass
class BrokenRows:
    """Of one file. The first stops the command, unless they are skipped: then they are listed.

    Args:
        skip: `--skip_broken`, or None where that flag does not apply.
        is_quiet: For a look at a file that will be read again.
    """

    skip: bool | None = None
    unit: str = "row"
    is_quiet: bool = False
    count: int = 0
    first: str = ""

    def add(self, fault: str) -> None:
        """`fault` starts with the file and the line."""
        if not self.skip:
            raise InputError(fault if self.skip is None else f"{fault}. --skip_broken leaves out such {self.unit}s")
        self.count, self.first = self.count + 1, self.first or fault
        if self.count <= MAX_LISTED and not self.is_quiet:
            logger.warning(f"Leaving out the {self.unit} at {fault}")

    def without(self, read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Each item as `read` gives it. One for which that raises an `InputError` is broken."""
        for item in items:
            try:
                result = read(item)
            except InputError as error:
                self.add(str(error))
            else:
                yield result

    def counted(self, source: object, rows: Iterable[Item]) -> Iterator[Item]:
        """The rows that were kept, with `finish` after the last."""
        kept = 0
        for row in rows:
            kept += 1
            yield row
        self.finish(source, kept)

    def finish(self, source: object, kept: int) -> None:
        """Where most rows are broken, the file has been misread, and what is left of it means nothing."""
        if self.count > kept:
            total = counted(self.count + kept, self.unit)
            raise InputError(f"{self.first}. Too many to skip: {self.count:,} of {total}")
        if self.count and not self.is_quiet:
            listed = f" The first {MAX_LISTED} are listed." if self.count > MAX_LISTED else ""
            logger.warning(
                f"{source}: left out {counted(self.count, f'broken {self.unit}')}, and kept {kept:,}.{listed}"
            )


def read_table(
    path: Path,
    columns: Sequence[str],
    flags: TableFlags | None = None,
    broken: BrokenRows | None = None,
    likely: Sequence[str] = (),
    without_filler: bool = False,
    other_columns: bool = True,
) -> Iterator[Row]:
    """The file's rows, each of which has `columns`. As in pandas, a blank line is no row, but a line of commas is.

    Args:
        broken: Gets the rows that cannot be read. Without it, the first is refused.
        likely: Further names that show which line is the header, or which objects are the rows.
        without_filler: Leave out the rows that are wholly empty, and the header where joined files repeat it.
        other_columns: False saves the time to read them from Parquet.
    """
    flags, broken = flags or TableFlags(), broken or BrokenRows()
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if content_suffix(path) in PARQUET:
        rows = _parquet_rows(path, columns, other_columns)
    elif is_json(path, flags.encoding):
        rows = _json_rows(path, columns, likely, flags.encoding, broken)
    else:
        rows = map(Row._make, read_delimited(path, columns, likely, flags, broken.add, broken.is_quiet))
    return (row for row in rows if not _is_filler(row.cells)) if without_filler else rows


def first_row(path: Path, likely: Sequence[str], flags: TableFlags) -> Row | None:
    """It shows which columns a file has. `likely` are the names that it may have."""
    quiet = BrokenRows(flags.skip_broken, is_quiet=True)
    return next(read_table(path, [], flags, quiet, likely, without_filler=True), None)


def lacks_columns(path: Path, columns: Sequence[str], flags: TableFlags) -> bool:
    """A table that is damaged does not: it is refused when it is read."""
    try:
        next(read_table(path, columns, flags, BrokenRows(is_quiet=True), other_columns=False), None)
    except InputError as error:
        return isinstance(error, NoSuchColumn)
    return False


def is_json(path: Path, encoding: str | None) -> bool:
    return content_suffix(path) in JSON or (content_suffix(path) not in PARQUET and starts_as_json(path, encoding))


def _is_filler(cells: dict[str, Any]) -> bool:
    is_empty = all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells.values())
    return is_empty or (len(cells) > 1 and all(name == cell for name, cell in cells.items()))


def _json_rows(
    path: Path, columns: Sequence[str], likely: Sequence[str], encoding: str | None, broken: BrokenRows
) -> Iterator[Row]:
    def as_row(record: tuple[str, Any]) -> Row:
        where, value = record
        names = columns or ["text"]
        if value is None or value == {} or (isinstance(value, str) and len(names) == 1):
            value = dict.fromkeys(names, value if isinstance(value, str) else None)
        if not isinstance(value, dict):
            raise InputError(f'{where}: expected an object, such as {{"{names[0]}": "..."}}')
        if not all(name in value for name in columns):
            find_columns(columns, list(value), where)
        return Row(where, value)

    records = read_json(path, set(fold([*columns, *likely])), encoding, broken.add)
    if not broken.skip:  # if the first does not fit, the fault is hardly that record's alone
        yield from map(as_row, islice(records, 1))
    yield from broken.without(as_row, records)


def class_names(path: Path) -> dict[str, list[str]]:
    """By column, where `datasets` wrote a Parquet file with classes as numbers. The rows hold these names."""
    if content_suffix(path) not in PARQUET:
        return {}
    with reported_as(f"cannot read {path} as Parquet", pa.ArrowException, OSError, ValueError):
        about = json.loads((pq.read_schema(path).metadata or {}).get(b"huggingface", "{}"))
    return classes_of(about.get("info", {}).get("features", {}))


def classes_of(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """`features` are a data set's, as `Features.to_dict` gives them. A column may hold a list of classes."""
    classes = {}
    for column, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
            classes[column] = feature["names"]
    return classes


def with_class_names(cells: dict[str, Any], classes: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    """`datasets` has -1 for a row without a class, which becomes None."""

    def named(value: Any, names: Sequence[str]) -> Any:
        if isinstance(value, list):
            return [named(item, names) for item in value]
        return (names[value] if value >= 0 else None) if isinstance(value, int) and value < len(names) else value

    return cells | {column: named(cells[column], names) for column, names in classes.items() if column in cells}


def _parquet_rows(path: Path, columns: Sequence[str], other_columns: bool) -> Iterator[Row]:
    """Its pages are compressed, and a text that is repeated is stored once, so it may expand in two ways."""
    classes, failures = class_names(path), (pa.ArrowException, OSError, UnicodeDecodeError)
    with reported_as(f"cannot read {path} as Parquet", *failures), pq.ParquetFile(path) as file:
        names, packed, unpacked, number = (
            find_columns(columns, file.schema_arrow.names, path),
            path.stat().st_size,
            0,
            0,
        )
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        require_modest_expansion(path, packed, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
        for batch in file.iter_batches(ROWS_PER_READ, columns=None if other_columns else names):
            require_modest_expansion(path, packed, unpacked := unpacked + batch.nbytes)
            for cells in batch.to_pylist():
                number += 1
                yield Row(f"{path}, row {number}", with_class_names(cells, classes))


@dataclass(frozen=True)
class HubDataset:
    name: str
    builder: Any
    is_streamed: bool = False
    _splits: dict[str, Any] = field(default_factory=dict, init=False, compare=False)  # open, for workers to inherit

    @classmethod
    def find(cls, name: str, is_streamed: bool = False) -> "HubDataset":
        """Look up `owner/name` or `owner/name:configuration` without downloading it."""
        from datasets import load_dataset_builder  # it takes a second, which a user of files need not wait

        path, _, config = name.partition(":")
        with reported_as(f"cannot open the data set {name}", Exception):  # it raises many kinds
            try:
                builder = load_dataset_builder(path, config or None)
            except ConnectionError:  # `datasets` knows only its own copies, and not what `hf download` has fetched
                if not isinstance(card := try_to_load_from_cache(path, "README.md", repo_type="dataset"), str):
                    raise
                builder = load_dataset_builder(str(Path(card).parent), config or None)
        return cls(name, builder, is_streamed and bool(builder.config.data_files))  # only a copy has no files

    @property
    def is_downloaded(self) -> bool:
        return Path(self.builder.cache_dir, "dataset_info.json").exists()

    @property
    def version(self) -> str:
        """Changes with the data set's files. Its cache folder is named by its commit, also when the Hub is far."""
        files = (self.builder.config.data_files or {}).values()
        local = [(list(names), names.origin_metadata) for names in files if not all("://" in name for name in names)]
        return repr([self.builder.cache_dir, local])

    def pieces(self, split: str) -> list[tuple[int, int]]:
        """Ranges of rows or, of a data set that is streamed, its files. Each is its number, and how many there are."""
        rows = self._open(split)
        count = rows.num_shards if self.is_streamed else min(len(rows), math.ceil(rows.data.nbytes / PIECE_BYTES))
        return [(number, count) for number in range(count)]

    def read(self, split: str, columns: Sequence[str], piece: tuple[int, int] = WHOLE) -> Iterator[Row]:
        """Rows with only those columns. Classes stay numbers."""
        rows, (number, count) = self._open(split), piece
        with reported_as(f"cannot load the {split} split of {self.name}", Exception):
            names = find_columns(columns, rows.column_names or list(next(iter(rows), columns)), self.name)
            where, before = f"{self.name}, {split}", 0
            if piece != WHOLE:
                if self.is_streamed:
                    where += f" file {number + 1},"
                else:  # the first pieces are one row longer
                    before = len(rows) // count * number + min(number, len(rows) % count)
                rows = rows.shard(count, number, contiguous=True)
            for place, cells in enumerate(rows.select_columns(names), start=before + 1):
                yield Row(f"{where} row {place}", cells)

    def _open(self, split: str) -> Any:
        if split not in self._splits:
            with reported_as(f"cannot load the {split} split of {self.name}", Exception):
                if not self.is_streamed:
                    self.builder.download_and_prepare()
                load = self.builder.as_streaming_dataset if self.is_streamed else self.builder.as_dataset
                self._splits[split] = load(split=split)
        return self._splits[split]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> int:
    """JSON Lines, TSV or else CSV, by the suffix. It appears under its name only when it is whole.

    Returns:
        The number of cells that got a `'` in front, so that no spreadsheet runs them as formulas.
    """
    suffix, formulas = path.suffix.lower(), 0
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        if suffix == ".jsonl":
            file.writelines(f"{_as_json(row)}\n" for row in rows)
            return 0
        for row in chain([{name: name for name in columns}], rows):
            values = [row.get(name) for name in columns]
            cells = [_as_json(value) if isinstance(value, list | dict) else value for value in values]
            texts = ["" if cell is None or cell != cell else as_spreadsheet_text(cell) for cell in cells]
            formulas += sum(isinstance(cell, str) and text is not cell for cell, text in zip(cells, texts, strict=True))
            line = io.StringIO()  # csv quotes a carriage return only if its lines end in one
            csv.writer(line, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\r\n").writerow(texts)
            file.write(line.getvalue()[:-2] + "\n")
    return formulas


def write_spreadsheet(table: Any, path: Path) -> None:
    """A data frame, with six figures of each number. An undefined one is an empty cell."""
    cells = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
    rounded = ([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row] for row in cells)
    write_table(path, list(table.columns), (dict(zip(table.columns, row, strict=True)) for row in rounded))


def as_spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet would run a cell such as `=cmd` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _as_json(value: Any) -> str:
    """Dates and the like are written as text, and NaN, which JSON lacks, as null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return _as_json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))
