"""Which kind of task a file holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import PARQUET, is_json, parquet_records, unwrapped_records
from base_dacbert.files.text import content_suffix

from .columns import SAMPLE_LINES, WORD_NAMES, has_a_word_on_each_line, read_columns


def kind_of(path: Path, text_columns: list[str], label_column: str | None, flags: TableFlags) -> tuple[str, str]:
    """`text`, `tags` or `roles`, and what shows it."""
    if record := first_record(path, flags, text_columns):
        wanted = [name.casefold() for name in text_columns] or WORD_NAMES
        lists = [key for key, value in record.items() if isinstance(value, list) and key.casefold() in wanted]
        if lists and isinstance(record.get(label_column or "label", []), list):
            return "tags", f"its {lists[0]} are a list"
    elif has_a_word_on_each_line(path, flags.encoding):
        file = read_columns(path, flags, SAMPLE_LINES)
        if file.is_conllu and file.width > len(file.names) and not label_column:
            return "roles", "it has columns after the ten of CoNLL-U"
        return "tags", "it has a word on each line"
    return "text", "it is a table"


def first_record(path: Path, flags: TableFlags, text_columns: Sequence[str] = ()) -> dict[str, Any] | None:
    """Of JSON or Parquet. Other files have none."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if content_suffix(path) in PARQUET:
        return next(parquet_records(path), None)
    if is_json(path, flags.encoding):
        quiet = BrokenRows(flags.skip_broken, is_quiet=True)
        records = unwrapped_records(path, text_columns or WORD_NAMES, flags.encoding, quiet)
        return next((value if isinstance(value, dict) else {"text": value} for _, value, *_ in records), None)
    return None
