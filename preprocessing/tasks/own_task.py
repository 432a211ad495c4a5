"""A task from a user's own files, whose labels decide its kind."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from base_dacbert.errors import InputError
from base_dacbert.files.broken_rows import BrokenRows
from base_dacbert.files.table_flags import TableFlags
from base_dacbert.files.table_header import OtherWidth
from base_dacbert.files.tables import Row, read_table

from .task import MAX_CLASSES, MISSING, Files, Split, Task, as_number, broken_rows, label_text, read_split

logger = logging.getLogger(__name__)

MAX_LONE_NAMED = 3
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def load_own_task(
    name: str,
    files: Files,
    text_columns: Sequence[str],
    label_column: str,
    is_regression: bool | None,
    metric: str | None,
    flags: TableFlags | None = None,
) -> Task:
    """A task from training, validation and test files. The training file decides what the labels are."""
    train_file, validation_file, test_file = files
    columns = [*text_columns, label_column]
    if len({column.casefold() for column in columns}) < len(columns):
        raise InputError(f"the text and label columns must differ, but they are {columns}")
    flags = flags or TableFlags()
    broken, broken_in_dev = broken_rows(flags, True), broken_rows(flags, True)
    rows = list(read_table(train_file, columns, flags, broken))
    written = [(where, label_text(values[-1])) for where, values in rows]
    for (where, label), (_, values) in zip(written, rows, strict=True):
        if isinstance(values[-1], list | dict):
            raise InputError(f"{where}: the label {label:.60} is not a single value")
    if is_regression is None:
        is_regression = _look_like_scores(written)

    label_names = () if is_regression else _label_names(train_file, written)
    classes = None if is_regression else {label.casefold(): number for number, label in enumerate(label_names)}
    train = read_split(train_file, rows, classes, broken)
    if len(label_names) == 1:
        raise InputError(f"{train_file} has only one label, {label_names[0]!r}")
    _warn_of_stray_rows(rows, written if classes else [])
    dev_rows = read_table(validation_file, columns, flags, broken_in_dev)
    dev = {name: read_split(validation_file, dev_rows, classes, broken_in_dev)}
    test = {name: _read_test(test_file, text_columns, label_column, flags)} if test_file else {}
    counts = ", ".join(f"{label} ({(train.labels or []).count(n):,})" for n, label in enumerate(label_names[:20]))
    labels = counts or "scores, as --do_regression true has them"
    logger.info(f"Read {len(train):,} training and {len(dev[name]):,} dev rows. Labels: {labels}")
    return Task(name, metric or ("pearson" if is_regression else "accuracy"), label_names, train, dev, test)


def _read_test(path: Path, text_columns: Sequence[str], label_column: str, flags: TableFlags) -> Split:
    """A file without a header may also be without the column of labels."""
    names = [name for name in flags.column_names if name.casefold() != label_column.casefold()]
    try:
        rows = list(read_table(path, text_columns, flags))
    except OtherWidth:
        rows = list(read_table(path, text_columns, TableFlags(flags.encoding, names, flags.header_line)))
    return read_split(path, rows, None, BrokenRows(), is_labelled=False)


def _warn_of_stray_rows(rows: list[Row], classes: list[tuple[str, str]]) -> None:
    """A line of totals, a second header or a slip of the finger reads as a row, and often makes a class."""
    counts = Counter(label.casefold() for _, label in classes)
    lone = [row for row in classes if counts[row[1].casefold()] == 1 and row[1].casefold() not in MISSING]
    for where, label in lone[:MAX_LONE_NAMED]:
        logger.warning(f"{where} is the only row of the class {label!r:.60}. If it is no example, delete it.")
    if len(lone) > MAX_LONE_NAMED:
        logger.warning(f"{len(lone) - MAX_LONE_NAMED:,} more class(es) have only one row.")
    where, (text, *_) = rows[-1]
    if _SUMMARY.fullmatch(str(text).strip()) and where not in dict(lone):
        logger.warning(f"{where} reads {text!r:.60}, as a line of totals does. If it is no example, delete it.")


def _look_like_scores(written: list[tuple[str, str]]) -> bool:
    """Mostly numbers, and not all of them whole."""
    numbers = [(where, label, as_number(label)) for where, label in written if as_number(label) is not None]
    if len(numbers) <= len(written) / 2:
        return False
    for where, label, _ in numbers:
        if "," in label:
            raise InputError(f"{where}: is the label {label!r:.60} a number? Say --do_regression true or false")
    return any(number % 1 for _, _, number in numbers if number)


def _label_names(path: Path, written: list[tuple[str, str]]) -> tuple[str, ...]:
    """In numeric or alphabetical order. Of spellings that differ in letter case, the first stays."""
    missing = set(MISSING) - ({"-"} if any(label == "+" for _, label in written) else set())
    spelling = {label.casefold(): label for _, label in reversed(written) if label.casefold() not in missing}
    for where, label in written:
        if label.endswith(".") and label[:-1].casefold() in spelling:
            raise InputError(f"{where}: the label {label!r:.60} also occurs without its full stop. Spell them alike")
    if len(spelling) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(spelling):,} different labels. Check --label_column_name and --do_regression"
        )
    return tuple(sorted(spelling.values(), key=lambda label: (as_number(label) or 0, label.casefold())))
