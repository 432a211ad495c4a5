# FORWARDER
"""Tables for spreadsheets, in which users' text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*([=@]|[+-](?![\d.]+([eE][+-]?\d+)?$).)")


def as_spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet would run a cell such as `=cmd` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_spreadsheet(table: pd.DataFrame, path: Path) -> None:
    """CSV or TSV, by the suffix. An undefined number is an empty cell."""
    texts = {name: table[name].map(as_spreadsheet_text) for name in table.select_dtypes(exclude="number")}
    path.parent.mkdir(parents=True, exist_ok=True)
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    table.assign(**texts).to_csv(
        path, sep=separator, index=False, float_format="%.6g", lineterminator="\n", errors="replace"
    )
