"""Data in memory, where a command takes a file: a list, a data frame, or a data set of `datasets`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import datasets
import pandas as pd
import pyarrow as pa

from base_dacbert.errors import InputError
from base_dacbert.files.tables import ROWS_PER_READ

from .keywords import Name

Data = Name | Iterable[Any]


def is_name(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def rows_of(data: Any, keyword: str, text_column: str = "text") -> Iterator[dict[str, Any]]:
    """Each row by its columns, in Python's own types. A bare text is a row with the one column `text_column`."""
    number = 0
    for number, item in enumerate(_items(data, keyword), start=1):
        if isinstance(item, Mapping):
            yield {str(column): _plain(value) for column, value in item.items()}
        elif isinstance(text := _plain(item), str | None):
            yield {text_column: text}
        else:
            raise InputError(
                f"{keyword}, row {number}: expected a text, or a dict such as {{{text_column!r}: ...}}, "
                f"not {type(item).__name__}"
            )
    if not number:
        raise InputError(f"{keyword} has no rows")


def _items(data: Any, keyword: str) -> Iterator[Any]:
    if isinstance(data, datasets.DatasetDict | datasets.IterableDatasetDict):
        raise InputError(f"{keyword} has the splits {', '.join(map(str, data))}. Give one, such as data['train']")
    if isinstance(data, datasets.Dataset | datasets.IterableDataset):
        features = data.features or {}
        for row in data.with_format(None):
            yield {column: _with_class_names(value, features.get(column)) for column, value in row.items()}
    elif isinstance(data, pd.DataFrame):
        if data.columns.has_duplicates:
            raise InputError(f"{keyword} has two columns named {data.columns[data.columns.duplicated()][0]!r}")
        yield from (dict(zip(data.columns, row, strict=True)) for row in data.itertuples(index=False, name=None))
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):  # a table of Arrow or Polars
        for batch in pa.table(data).to_batches(ROWS_PER_READ):
            yield from batch.to_pylist()
    elif isinstance(data, Mapping):
        if any(is_name(column) or not hasattr(column, "__len__") for column in data.values()):
            raise InputError(f"{keyword} is a dict, so each of its values must be a list. Put a single row in a list")
        if len(set(map(len, data.values()))) > 1:
            raise InputError(f"the columns of {keyword} differ in length")
        yield from (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))
    elif isinstance(data, Iterable) and not isinstance(data, bytes | set | frozenset):  # a set has no lasting order
        yield from data
    else:
        raise InputError(f"{keyword} takes a path, a list, a data frame or a data set, not {type(data).__name__}")


def _with_class_names(value: Any, feature: Any) -> Any:
    """`datasets` keeps classes as numbers, and has -1 for a row without one."""
    if isinstance(feature, datasets.ClassLabel) and value is not None:
        return feature.int2str(value) if value >= 0 else None
    if isinstance(value, list) and isinstance(inner := getattr(feature, "feature", None), datasets.ClassLabel):
        return [_with_class_names(item, inner) for item in value]
    return value


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # an array or a number of NumPy or PyTorch
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value
