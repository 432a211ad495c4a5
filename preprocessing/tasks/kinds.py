"""Which kind of task a file holds."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from base_dacbert.errors import InputError, reported_as
from base_dacbert.files.tables import PARQUET, starts_as_json
from base_dacbert.files.text import content_suffix, read_lines

from .columns import SAMPLE_LINES, WORD_NAMES, has_a_word_on_each_line, read_columns


def kind_of(path: Path, text_columns: list[str], label_column: str | None, encoding: str | None) -> tuple[str, str]:
    """`text`, `tags` or `roles`, and what shows it."""
    if record := first_record(path, encoding):
        wanted = [name.casefold() for name in text_columns] or WORD_NAMES
        lists = [key for key, value in record.items() if isinstance(value, list) and key.casefold() in wanted]
        if lists and isinstance(record.get(label_column or "label", []), list):
            return "tags", f"its {lists[0]} are a list"
    elif has_a_word_on_each_line(path, encoding):
        file = read_columns(path, encoding, SAMPLE_LINES)
        if file.is_conllu and file.width > len(file.names) and not label_column:
            return "roles", "it has columns after the ten of CoNLL-U"
        return "tags", "it has a word on each line"
    return "text", "it is a table"


def first_record(path: Path, encoding: str | None) -> dict[str, Any] | None:
    """Of JSON Lines or Parquet. Other files have none."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if content_suffix(path) in PARQUET:
        with reported_as(f"cannot read {path} as Parquet", pa.ArrowException, OSError), pq.ParquetFile(path) as file:
            return next((batch.to_pylist()[0] for batch in file.iter_batches(1)), None)
    if starts_as_json(path, encoding):
        return json.loads(next(line for line in read_lines(path, encoding) if line.strip()), strict=False)
    return None
