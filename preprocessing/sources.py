"""Documents from local files and from data sets on the Hub."""

import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from modeling_dacbert.parsing_dacbert import cut_at_sentences

from .errors import InputError, first_line
from .plain_text import split_documents
from .text_files import content_suffix, read_lines

logger = logging.getLogger(__name__)

MAX_DOCUMENT_CHARS = 100_000  # longer ones go on as a new document, so that part of a book can be held out
PARAGRAPH_BREAK = "\n\n"
ROWS_PER_READ = 256

_TEXT = ("", ".txt", ".text", ".raw", ".train", ".tokens")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet",)
_OTHER_FORMATS = (".csv", ".tsv", ".conllu", ".html", ".htm", ".xml", ".rtf")  # text, but not prose
_FORMATS = "plain text (.txt), JSON Lines (.jsonl) or Parquet (.parquet)"
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class FileSource:
    path: Path
    text_column: str

    def __str__(self) -> str:
        return str(self.path)

    def documents(self) -> Iterator[str]:
        suffix = content_suffix(self.path)
        if suffix in _JSON_LINES:
            return _from_records(self._json_records(), self.text_column, f"{self.path}, line")
        if suffix in _PARQUET:
            return _from_records(enumerate(self._parquet_rows(), start=1), self.text_column, f"{self.path}, row")
        return (part for paragraphs in split_documents(read_lines(self.path)) for part in _as_documents(paragraphs))

    def _json_records(self) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(self.path), start=1):
            if line.strip():
                try:
                    yield number, json.loads(line, strict=False)
                except json.JSONDecodeError as error:
                    raise InputError(
                        f"{self.path}, line {number}: not JSON ({error.msg}). Write one whole object on each line"
                    ) from error

    def _parquet_rows(self) -> Iterator[dict[str, Any]]:
        try:
            with pq.ParquetFile(self.path) as file:
                _require_column(self.text_column, file.schema_arrow.names, str(self.path))
                for batch in file.iter_batches(ROWS_PER_READ, columns=[self.text_column]):
                    yield from batch.to_pylist()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"cannot read {self.path} as Parquet: {first_line(error)}") from error


@dataclass(frozen=True)
class HubSource:
    """The `train` split of a data set, named as `owner/name` or `owner/name:configuration`."""

    name: str
    text_column: str
    builder: datasets.DatasetBuilder

    def __str__(self) -> str:
        return self.name

    @classmethod
    def find(cls, name: str, text_column: str) -> "HubSource":
        """Look the data set up without downloading it."""
        path, _, config = name.partition(":")
        try:
            builder = datasets.load_dataset_builder(path, config or None)
        except Exception as error:  # the Hub client, its HTTP library and each file format raise their own
            raise InputError(f"cannot open the data set {name}: {first_line(error)}") from error
        if builder.info.features:
            _require_column(text_column, list(builder.info.features), name)
        return cls(name, text_column, builder)

    def documents(self) -> Iterator[str]:
        try:
            self.builder.download_and_prepare()
            dataset = self.builder.as_dataset(split="train")
        except Exception as error:
            raise InputError(f"cannot load the train split of {self.name}: {first_line(error)}") from error
        _require_column(self.text_column, dataset.column_names, self.name)
        rows = enumerate(dataset.select_columns(self.text_column), start=1)
        return _from_records(rows, self.text_column, f"{self.name}, row")


Source = FileSource | HubSource


def find_sources(paths: Sequence[str], dataset_names: Sequence[str], text_column: str) -> list[Source]:
    """Check that every source is there, before any is read. One that is named twice is read once."""
    files: dict[Path, Path] = {}
    for path in paths:
        for file in _files_at(Path(path).expanduser()):
            files.setdefault(file.resolve(), file)
    return [
        *(FileSource(file, text_column) for file in files.values()),
        *(HubSource.find(name, text_column) for name in dict.fromkeys(dataset_names)),
    ]


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"--train_file {path}: no such file or folder")
    if not path.is_dir():
        if not path.is_file():
            raise InputError(f"--train_file {path} is a pipe or a device. Save the text to a file")
        if content_suffix(path) in _OTHER_FORMATS:
            raise InputError(f"{path}: cannot read {content_suffix(path)} files. Save the text as {_FORMATS}")
        return [path]

    readable: list[Path] = []
    skipped: list[Path] = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            (readable if content_suffix(file) in _TEXT + _JSON_LINES + _PARQUET else skipped).append(file)
    if not readable:
        raise InputError(f"the folder {path} holds no {_FORMATS}")
    if skipped:
        examples = ", ".join(file.name for file in skipped[:3])
        logger.warning(f"Skipping {len(skipped)} file(s) in {path} that are not {_FORMATS}, such as {examples}")
    return readable


def _require_column(name: str, present: Iterable[str], where: str) -> None:
    if name not in present:
        raise InputError(f"{where} has no column {name!r}, only {list(present)}. Choose one with --text_column_name")


def _from_records(records: Iterable[tuple[int, Any]], column: str, where: str) -> Iterator[str]:
    """Each record is a document, and each line of its text a paragraph."""
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{where} {number}: expected one object on each line, such as {{"{column}": "..."}}')
        _require_column(column, record, f"{where} {number}")
        text = record[column]
        if isinstance(text, str):  # JSON can hold half a surrogate pair, which UTF-8 cannot
            yield from _as_documents(_SURROGATE.sub("\ufffd", text).splitlines())
        elif text is not None:
            raise InputError(f"{where} {number}: column {column!r} holds {type(text).__name__}, not text")


def _as_documents(paragraphs: Iterable[str]) -> Iterator[str]:
    """Join tidied paragraphs into one document, or into several where it would be too long."""
    kept: list[str] = []
    size = 0
    for paragraph in paragraphs:
        paragraph = " ".join(unicodedata.normalize("NFC", paragraph).split())
        for start, end in cut_at_sentences(paragraph, MAX_DOCUMENT_CHARS) if paragraph else ():
            if size + end - start > MAX_DOCUMENT_CHARS:
                yield PARAGRAPH_BREAK.join(kept)
                kept, size = [], 0
            kept.append(paragraph[start:end].strip())
            size += end - start + len(PARAGRAPH_BREAK)
    if kept:
        yield PARAGRAPH_BREAK.join(kept)
