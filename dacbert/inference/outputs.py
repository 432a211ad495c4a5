"""The files that results are written to. Each appears under its name only when it is whole."""

import csv
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from base_dacbert.errors import InputError
from base_dacbert.files.disk import check_writable
from base_dacbert.files.spreadsheets import as_spreadsheet_text
from base_dacbert.files.storage import atomically

from .arguments import InferenceArguments

logger = logging.getLogger(__name__)

TABLE_SUFFIXES = (".jsonl", ".csv", ".tsv")


def output_path(args: InferenceArguments, suffixes: Sequence[str]) -> Path | None:
    """Checked before any work."""
    if not args.output_file:
        return None
    path = Path(args.output_file)
    if args.input_file and path.exists() and Path(args.input_file).exists() and path.samefile(args.input_file):
        raise InputError(f"--output_file {path} is the input file. Give it another name")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--output_file {path} must end in {' or '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise InputError(f"--output_file {path} exists, and is not a regular file")
    check_writable(path.parent)
    return path


def write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    suffix, formulas = path.suffix.lower(), 0
    with atomically(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        if suffix == ".jsonl":
            file.writelines(f"{_as_json(row)}\n" for row in rows)
        else:
            writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
            writer.writerow(map(_as_cell, columns))
            for row in rows:
                formulas += sum(as_spreadsheet_text(cell) is not cell for cell in row.values())
                writer.writerow(_as_cell(row.get(name)) for name in columns)
    if formulas:
        logger.warning(f"{formulas:,} cell(s) got a ' in front, so that no spreadsheet runs them. .jsonl adds none.")


def write_vectors(path: Path, rows: int, groups: Iterable[np.ndarray]) -> None:
    """As `numpy.save` would, without holding them all."""
    with atomically(path) as scratch, scratch.open("wb") as file:
        for vectors in groups:
            if not file.tell():
                _write_header(file, rows, vectors)
            file.write(vectors.tobytes())


def _write_header(file: IO[bytes], rows: int, sample: np.ndarray) -> None:
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(sample) | {"shape": (rows, sample.shape[1])})


def _as_json(value: Any) -> str:
    """Dates and the like are written as text, and NaN, which JSON lacks, as null."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return _as_json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def _as_cell(value: Any) -> Any:
    return _as_json(value) if isinstance(value, list | dict) else as_spreadsheet_text(value)
