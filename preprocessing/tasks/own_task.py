"""A task from a user's own files, whose labels decide its kind."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.tables import read_table

from .task import MAX_CLASSES, MISSING, Files, Task, as_number, label_text, read_split

logger = logging.getLogger(__name__)


def load_own_task(
    name: str,
    files: Files,
    text_columns: Sequence[str],
    label_column: str,
    is_regression: bool | None,
    metric: str | None,
    encoding: str | None = None,
) -> Task:
    """A task from training, validation and test files. The training file decides what the labels are."""
    train_file, validation_file, test_file = files
    columns = [*text_columns, label_column]
    if len({column.casefold() for column in columns}) < len(columns):
        raise InputError(f"the text and label columns must differ, but they are {columns}")
    read = partial(read_table, encoding=encoding)
    rows = list(read(train_file, columns))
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
    dev = {name: read_split(validation_file, read(validation_file, columns), classes)}
    test = {name: read_split(test_file, read(test_file, text_columns), None, False)} if test_file else {}
    counts = ", ".join(f"{label} ({(train.labels or []).count(n):,})" for n, label in enumerate(label_names[:20]))
    logger.info(f"Read {len(train):,} training and {len(dev[name]):,} dev rows. Labels: {counts or 'scores'}")
    return Task(name, metric or ("pearson" if is_regression else "accuracy"), label_names, train, dev, test)


def _look_like_scores(written: list[tuple[str, str]]) -> bool:
    """Mostly numbers, and not all of them whole."""
    numbers = [(where, label, as_number(label)) for where, label in written if as_number(label) is not None]
    if len(numbers) <= len(written) / 2:
        return False
    for where, label, _ in numbers:
        if "," in label:
            raise InputError(f"{where}: is the label {label!r} a number? Say --do_regression true or false")
    return any(number % 1 for _, _, number in numbers if number)


def _label_names(path: Path, written: list[tuple[str, str]]) -> tuple[str, ...]:
    """In numeric or alphabetical order. Of spellings that differ in letter case, the first stays."""
    missing = set(MISSING) - ({"-"} if any(label == "+" for _, label in written) else set())
    spelling = {label.casefold(): label for _, label in reversed(written) if label.casefold() not in missing}
    for where, label in written:
        if label.endswith(".") and label[:-1].casefold() in spelling:
            raise InputError(f"{where}: the label {label!r} also occurs without its full stop. Spell them alike")
    if len(spelling) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(spelling):,} different labels. Check --label_column_name and --do_regression"
        )
    return tuple(sorted(spelling.values(), key=lambda label: (as_number(label) or 0, label.casefold())))
