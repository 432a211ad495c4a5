"""The flags that say how a corpus's files become documents."""

from dataclasses import dataclass, fields

from transformers.hf_argparser import HfArg

from base_dacbert.files.table_flags import TableFlags


@dataclass
class ReadingFlags(TableFlags):
    text_column_name: str = HfArg(default="text", help="The column or field that holds the text.")
    hard_wrapped: bool | None = HfArg(
        default=None, help="true joins the lines of plain text, and false keeps them apart. By default it is guessed."
    )

    def reading_values(self) -> dict[str, object]:
        """These flags alone, though a subclass has more."""
        return {field.name: getattr(self, field.name) for field in fields(ReadingFlags)}
