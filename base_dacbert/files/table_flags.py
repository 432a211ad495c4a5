# FORWARDER
"""The flags that say how a user's tables are read. A corpus and a fine-tuning task share them."""

from dataclasses import dataclass

from transformers.hf_argparser import HfArg

from base_dacbert.errors import InputError

from .text import ENCODING_HELP

MAX_HEADER_LINE = 1_000_000


@dataclass
class TableFlags:
    encoding: str | None = HfArg(default=None, help=ENCODING_HELP)
    column_names: list[str] = HfArg(
        default_factory=list, help="For CSV and TSV files without a header: a name for each column, in order."
    )
    header_line: int | None = HfArg(
        default=None, help="The line that holds the header of CSV and TSV files; by default it is searched for."
    )
    skip_broken: bool = HfArg(default=False, help="Leave out and list broken rows, which otherwise stop the command.")

    def __post_init__(self) -> None:
        self.column_names = [name.strip() for names in self.column_names for name in names.split(",")]
        if self.header_line is not None and not 1 <= self.header_line <= MAX_HEADER_LINE:
            raise InputError(f"--header_line must be from 1 to {MAX_HEADER_LINE:,}, not {self.header_line}")
