"""A labelled task for fine-tuning, and the reading of its rows."""

import dataclasses
import logging
import math
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.storage import digest
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.tables import DELIMITED, Row
from base_dacbert.files.text import content_suffix

logger = logging.getLogger(__name__)

MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")
MAX_CLASSES = 1000  # beyond it, the label column is taken for a mistake
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")

Files = tuple[Path, Path, Path | None]  # for training, validation and test


@dataclass(frozen=True)
class Split:
    source: str  # for messages
    texts: list[Any]  # for each row: one or two texts, a sentence's words, or those with its predicates
    labels: list[Any] | None  # for each row: a class's number, a score, or tags or roles. None for a test split

    def __len__(self) -> int:
        return len(self.texts)

    def sample(self, size: int | None) -> "Split":
        """The same rows whatever the run's seed. Not the first ones, since files are often sorted."""
        if size is None or size >= len(self):
            return self
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:size])
        return Split(self.source, [self.texts[i] for i in rows], self.labels and [self.labels[i] for i in rows])


@dataclass(frozen=True)
class Task:
    name: str
    metric: str
    label_names: tuple[str, ...]  # empty for regression
    train: Split
    dev: dict[str, Split]  # by the name of its column in the table
    test: dict[str, Split]
    published_sizes: dict[str, int] | None = None  # of "train" and each dev split, for a GLUE task

    def sample(self, train_size: int | None, dev_size: int | None) -> Self:
        dev = {name: split.sample(dev_size) for name, split in self.dev.items()}
        return dataclasses.replace(self, train=self.train.sample(train_size), dev=dev)

    def fingerprint(self) -> str:
        splits = [(split.texts, split.labels) for split in (self.train, *self.dev.values())]
        return digest(self.metric, self.label_names, splits)


def label_text(value: Any) -> str:
    """A label as written, but `1.0`, ` 1` and a full-width `1` are all `1`."""
    written = unicodedata.normalize("NFKC", str("" if value is None else value))
    return re.sub(r"^(-?\d+)\.0*$", r"\1", " ".join(written.split()))


def tidy_text(value: Any) -> str:
    """Empty for null, and for NaN, which is how pandas writes it."""
    text = "" if value is None or value != value else str(value)
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


def word_text(word: str) -> str:
    """A word that fits in a cell. One that is only white space stays a word, since it has a label."""
    return " ".join(tidy_text(word).encode(errors="replace").decode().split()) or "\u00a0"


def warn_of_unknown(labels: Iterable[tuple[str, str]], known: Collection[str]) -> None:
    """`labels` has each one's place, and then its name. A rare tag or role may well be missing from a training file."""
    if unknown := [(where, label) for where, label in labels if label not in known]:
        where, label = unknown[0]
        logger.warning(
            f"{len(unknown):,} dev label(s) are not in the training file, and count as errors. "
            f"The first is {label!r:.60} at {where}"
        )


def broken_rows(flags: TableFlags, is_labelled: bool, unit: str = "row") -> BrokenRows:
    """None of a test file is skipped, since its predictions go by their places."""
    return BrokenRows(flags.skip_broken if is_labelled else None, unit)


def read_split(
    source: object, rows: Iterable[Row], classes: dict[str, int] | None, broken: BrokenRows, is_labelled: bool = True
) -> Split:
    """Rows hold their texts and then a label: one of `classes`, by its folded name, or else a number."""

    def read(row: Row) -> tuple[str, tuple[str, ...], float | str]:
        where, values = row
        texts = values[:-1] if is_labelled else values
        if any(isinstance(value, list | dict) for value in texts):
            raise InputError(f"{where}: a text column holds a list or an object")
        label = _checked_label(where, label_text(values[-1]), classes) if is_labelled else ""
        return where, tuple(map(tidy_text, texts)), label

    texts, labels, empty, multiline = [], [], [], []
    for where, of_row, label in broken.without(read, rows):
        texts.append(of_row)
        labels.append(_class_of(where, str(label), classes) if classes and is_labelled else label)
        if not all(of_row):
            empty.append(where)
        if any("\n" in text for text in of_row):
            multiline.append(where)
    broken.finish(source, len(texts))
    if not texts:
        raise InputError(f"{source} has no rows")
    if empty:
        logger.warning(f"{len(empty)} row(s) have an empty text, and are kept. The first is {empty[0]}")
    if multiline and content_suffix(Path(str(source))) in DELIMITED:
        logger.warning(
            f"{len(multiline)} row(s) span lines. Check that a stray quote has not joined rows at {multiline[0]}"
        )
    return Split(str(source), texts, labels if is_labelled else None)


def _checked_label(where: str, label: str, classes: dict[str, int] | None) -> float | str:
    """A score, or the name of a class."""
    if label.casefold() in MISSING and label not in (classes or {}):
        raise InputError(f"{where}: the label is missing (it reads {label!r:.60}; if that is a class, rename it)")
    if classes is None and _THOUSANDS.fullmatch(label):
        raise InputError(f"{where}: the comma in {label!r:.60} could mark thousands or decimals. Write it without one")
    if classes is None:
        if (number := as_number(label)) is None:
            raise InputError(f"{where}: the label {label!r:.60} is not a number")
        return number
    return label


def _class_of(where: str, label: str, classes: dict[str, int]) -> int:
    """An unknown one is never skipped, since leaving out what a model cannot know would flatter it."""
    if label.casefold() not in classes:
        raise InputError(f"{where}: unknown label {label!r:.60}. The known ones are {', '.join(list(classes)[:12])}")
    return classes[label.casefold()]


def as_number(label: str) -> float | None:
    try:
        number = float(label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
