"""A labelled task for fine-tuning, and one made from a user's own files."""

import dataclasses
import logging
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError
from .storage import digest
from .tables import DELIMITED, Row, read_table
from .text_files import content_suffix

logger = logging.getLogger(__name__)

MAX_CLASSES = 1000  # beyond it, the label column is taken for a mistake
_MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


@dataclass(frozen=True)
class Split:
    source: str  # for messages
    texts: list[tuple[str, ...]]
    labels: list[float] | None  # class numbers or scores; None for a test split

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

    def sample(self, train_size: int | None, dev_size: int | None) -> "Task":
        dev = {name: split.sample(dev_size) for name, split in self.dev.items()}
        return dataclasses.replace(self, train=self.train.sample(train_size), dev=dev)

    def fingerprint(self) -> str:
        splits = [(split.texts, split.labels) for split in (self.train, *self.dev.values())]
        return digest(self.metric, self.label_names, splits)


def label_text(value: Any) -> str:
    """A label as written, but `1.0`, ` 1` and a full-width `1` are all `1`."""
    written = unicodedata.normalize("NFKC", str("" if value is None else value))
    return re.sub(r"^(-?\d+)\.0*$", r"\1", " ".join(written.split()))


def _tidy_text(value: Any) -> str:
    """Empty for null, and for NaN, which is how pandas writes it."""
    return (
        unicodedata.normalize("NFC", "" if value is None or value != value else str(value))
        .replace("\u00a0", " ")
        .strip()
    )


def read_split(source: object, rows: Iterable[Row], classes: dict[str, int] | None, is_labelled: bool = True) -> Split:
    """Rows hold their texts and then a label: one of `classes`, by its folded name, or else a number."""
    texts, labels, empty, multiline = [], [], [], []
    for where, values in rows:
        if is_labelled:
            *values, label = values
            labels.append(_parse_label(where, label_text(label), classes))
        if any(isinstance(value, list | dict) for value in values):
            raise InputError(f"{where}: a text column holds a list or an object")
        texts.append(tuple(map(_tidy_text, values)))
        if not all(texts[-1]):
            empty.append(where)
        if any("\n" in text for text in texts[-1]):
            multiline.append(where)
    if not texts:
        raise InputError(f"{source} has no rows")
    if empty:
        logger.warning(f"{len(empty)} row(s) have an empty text, and are kept. The first is {empty[0]}")
    if multiline and content_suffix(Path(str(source))) in DELIMITED:
        logger.warning(
            f"{len(multiline)} row(s) span lines. Check that a stray quote has not joined rows at {multiline[0]}"
        )
    return Split(str(source), texts, labels if is_labelled else None)


def _parse_label(where: str, label: str, classes: dict[str, int] | None) -> float:
    if label.casefold() in _MISSING and label not in (classes or {}):
        raise InputError(f"{where}: the label is missing (it reads {label!r}; if that is a class, rename it)")
    if classes is None and _THOUSANDS.fullmatch(label):
        raise InputError(f"{where}: the comma in {label!r} could mark thousands or decimals. Write it without one")
    if classes is None:
        if (number := _as_number(label)) is None:
            raise InputError(f"{where}: the label {label!r} is not a number")
        return number
    if label.casefold() not in classes:
        raise InputError(f"{where}: unknown label {label!r}. The known ones are {', '.join(list(classes)[:12])}")
    return classes[label.casefold()]


def _as_number(label: str) -> float | None:
    try:
        number = float(label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def load_own_task(
    name: str,
    files: tuple[Path, Path, Path | None],
    text_columns: Sequence[str],
    label_column: str,
    is_regression: bool | None,
    metric: str | None,
) -> Task:
    """A task from training, validation and test files. The training file decides what the labels are."""
    train_file, validation_file, test_file = files
    columns = [*text_columns, label_column]
    if len({column.casefold() for column in columns}) < len(columns):
        raise InputError(f"the text and label columns must differ, but they are {columns}")
    rows = list(read_table(train_file, columns))
    written = [(where, label_text(values[-1])) for where, values in rows]
    for (where, label), (_, values) in zip(written, rows, strict=True):
        if isinstance(values[-1], list | dict):
            raise InputError(f"{where}: the label {label} is not a single value")
    if is_regression is None:
        is_regression = _look_like_scores(written)

    label_names = () if is_regression else _label_names(train_file, written)
    classes = None if is_regression else {label.casefold(): number for number, label in enumerate(label_names)}
    train = read_split(train_file, rows, classes)
    if len(label_names) == 1:
        raise InputError(f"{train_file} has only one label, {label_names[0]!r}")
    dev = {name: read_split(validation_file, read_table(validation_file, columns), classes)}
    test = {name: read_split(test_file, read_table(test_file, text_columns), None, False)} if test_file else {}
    counts = ", ".join(f"{label} ({(train.labels or []).count(n):,})" for n, label in enumerate(label_names[:20]))
    logger.info(f"Read {len(train):,} training and {len(dev[name]):,} dev rows. Labels: {counts or 'scores'}")
    return Task(name, metric or ("pearson" if is_regression else "accuracy"), label_names, train, dev, test)


def _look_like_scores(written: list[tuple[str, str]]) -> bool:
    """Mostly numbers, and not all of them whole."""
    numbers = [(where, label, _as_number(label)) for where, label in written if _as_number(label) is not None]
    if len(numbers) <= len(written) / 2:
        return False
    for where, label, _ in numbers:
        if "," in label:
            raise InputError(f"{where}: is the label {label!r} a number? Say --do_regression true or false")
    return any(number % 1 for _, _, number in numbers if number)


def _label_names(path: Path, written: list[tuple[str, str]]) -> tuple[str, ...]:
    """In numeric or alphabetical order. Of spellings that differ in letter case, the first stays."""
    missing = set(_MISSING) - ({"-"} if any(label == "+" for _, label in written) else set())
    spelling = {label.casefold(): label for _, label in reversed(written) if label.casefold() not in missing}
    for where, label in written:
        if label.endswith(".") and label[:-1].casefold() in spelling:
            raise InputError(f"{where}: the label {label!r} also occurs without its full stop. Spell them alike")
    if len(spelling) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(spelling):,} different labels. Check --label_column_name and --do_regression"
        )
    return tuple(sorted(spelling.values(), key=lambda label: (_as_number(label) or 0, label.casefold())))
