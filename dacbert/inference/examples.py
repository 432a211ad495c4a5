"""A row of input, whatever it was read from, and what a model needs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from base_dacbert.errors import InputError
from base_dacbert.files.table_header import fold
from base_dacbert.files.tables import WholeRow
from preprocessing.tasks.columns import Block
from preprocessing.tasks.glue import GLUE_TASKS
from preprocessing.tasks.task import tidy_text

Columns = tuple[str, ...]

TEXT, PAIR, WORDS = ("text",), ("text", "text_pair"), ("words",)

_OF_ONE_TEXT: list[Columns] = [TEXT, ("sentence",)]
_OF_PAIRS: list[Columns] = [PAIR, ("premise", "hypothesis")]
_OF_PAIRS += dict.fromkeys(task.tsv_columns[:2] for task in GLUE_TASKS.values() if len(task.tsv_columns) == 3)
_OF_WORDS: list[Columns] = [WORDS, ("tokens",)]


@dataclass(frozen=True)
class Example:
    where: str
    columns: dict[str, Any]  # the row's own, which go into the output
    texts: tuple[str, ...]  # one, or a pair, as written
    words: Sequence[str] | None = None  # if the text came split into them
    predicates: Sequence[int] | None = None  # their places among the words, if they were given
    block: Block | None = None  # its lines in a CoNLL file

    @property
    def tidied(self) -> tuple[str, ...]:
        """The texts as fine-tuning would read them."""
        return tuple(map(tidy_text, self.texts))


@dataclass(frozen=True)
class Needs:
    is_pair: bool | None = False  # None where the model does not say
    has_words: bool = False  # whether it labels them
    has_predicates: bool = False
    trained_on: Columns = ()

    def usual_columns(self, first_row: dict[str, Any]) -> list[Columns]:
        """The likeliest first. A column called `words` may also be a count of them."""
        lists = fold([name for name, value in first_row.items() if isinstance(value, list)])
        split = [columns for columns in _OF_WORDS if self.has_words and columns[0] in lists]
        single = [*split, *_OF_ONE_TEXT, *_OF_WORDS]
        usual = {True: _OF_PAIRS, False: single, None: [PAIR, TEXT, *_OF_PAIRS, *single]}[self.is_pair]
        return [self.trained_on, *usual] if self.trained_on else usual

    def check_count(self, texts: int, source: str) -> None:
        if self.is_pair and texts == 1:
            raise InputError(
                f"the model reads pairs of texts, but {source} gives one. "
                "Give a table, and name two of its columns in --text_column_names"
            )
        if self.is_pair is False and texts == 2:
            raise InputError("the model reads one text at a time, but --text_column_names names two columns")


def from_row(needs: Needs, row: WholeRow) -> Example:
    where, values, record = row
    words = values[0] if len(values) == 1 and isinstance(values[0], list) else None
    if any(isinstance(value, list | dict | bytes) for value in (values if words is None else words)):
        raise InputError(f"{where}: expected a text or a list of words, not {str(values[-1])[:40]}")
    if words is not None:
        words = ["" if word is None else str(word).encode(errors="replace").decode() for word in words]
        values = [" ".join(words)]
    texts = tuple(value if isinstance(value, str) else tidy_text(value) for value in values)
    predicates = record.get("predicates") if needs.has_predicates else None
    if predicates is not None and not _are_places(predicates, words):
        raise InputError(f"{where}: predicates must be a list of places in a list of words, counted from 0")
    return Example(where, record, texts, words, predicates and sorted(set(predicates)))


def _are_places(places: Any, words: list[str] | None) -> bool:
    if words is None or not isinstance(places, list):
        return False
    return all(isinstance(place, int) and 0 <= place < len(words) for place in places)
