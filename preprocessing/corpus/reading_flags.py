"""The flags that say how a corpus's files become documents."""

from dataclasses import dataclass, fields

from transformers.hf_argparser import HfArg

from base_dacbert.files.table_flags import TableFlags

HARD_WRAPPED_HELP = "true joins the lines of plain text, and false keeps them apart. By default it is guessed."


@dataclass
class ReadingFlags(TableFlags):
    text_column_name: str = HfArg(default="text", help="The column or field that holds the text.")
    hard_wrapped: bool | None = HfArg(default=None, help=HARD_WRAPPED_HELP)
    as_plain_text: bool = HfArg(
        default=False, help="Read text files as prose, even if they look like JSON, CoNLL-U or WikiExtractor's output."
    )

    def reading_values(self) -> dict[str, object]:
        """These flags alone, though a subclass has more."""
        return {field.name: getattr(self, field.name) for field in fields(ReadingFlags)}
