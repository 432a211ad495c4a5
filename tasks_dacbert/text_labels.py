"""What the labels of a file of texts are: classes, several classes or scores."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from base_dacbert.errors import InputError, counted
from preprocessing.tables import BrokenRows, Row

from .labels import (
    FASTTEXT,
    MAX_CLASSES,
    label_text,
    unpacked,
    warn_of_case,
)
from .task import (
    TaskArguments,
    tidy_text,
)

logger = logging.getLogger(__name__)

ONE_CLASS, SEVERAL, SCORES = "single_label_classification", "multi_label_classification", "regression"
MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")
FEW_CLASSES, MAX_LONE_NAMED = 20, 3

_AMOUNT = re.compile(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


class Labelled(NamedTuple):
    where: str
    texts: tuple[str, ...]
    labels: list[str]  # as written
    is_list: bool  # whether the file says that there may be several


def as_labelled(rows: Iterable[Row], columns: Sequence[str], broken: BrokenRows) -> Iterator[Labelled]:
    """`columns` are those of the texts, and then that of the label."""

    def read(row: Row) -> Labelled:
        *texts, cell = row.values(columns)
        if any(isinstance(text, list | dict) for text in texts):
            raise InputError(f"{row.where}: a text column holds a list or an object")
        if str(cell).startswith(FASTTEXT):  # further labels follow the first, where the text seems to start
            more, texts[0] = re.fullmatch(rf"((?:\s*{FASTTEXT}\S+)*)(.*)", tidy_text(texts[0]), re.DOTALL).groups()  # type: ignore[union-attr]
            cell = f"{cell} {more}".split()
        labels = cell if isinstance(cell := unpacked(cell), list) else [cell]
        if any(isinstance(label, list | tuple | dict) for label in labels):
            raise InputError(f"{row.where}: the label {cell!r:.60} is not a name or a number, nor a list of them")
        return Labelled(row.where, tuple(map(tidy_text, texts)), list(map(label_text, labels)), labels is cell)

    return broken.without(read, rows)


def problem_of(rows: list[Labelled], args: TaskArguments) -> tuple[str, str | None]:
    """What the labels are, and what joins several in a cell. Where the file leaves a doubt, a flag has to say."""
    if args.multi_label or args.label_separator:
        if args.do_regression or args.multi_label is False:
            raise InputError("--multi_label and --label_separator are for several classes to a row, and not for scores")
        return SEVERAL, args.label_separator or (_joined_label(rows) or ("", ","))[1]
    if args.do_regression:
        return SCORES, None
    if args.multi_label is None and any(len(row.labels) > 1 for row in rows):
        if all(set(row.labels) <= {"0", "1"} for row in rows) and len({len(row.labels) for row in rows}) == 1:
            raise InputError(f"{rows[0].where}: give a list of the row's labels, and not a 0 or 1 for every label")
        return SEVERAL, None
    if args.multi_label is None and (joined := _joined_label(rows)):
        row, separator = joined
        number = ", or --do_regression true if it is a number" if as_number(row.labels[0]) is not None else ""
        raise InputError(
            f"{row.where}: is {row.labels[0]!r:.60} several labels? Give --multi_label --label_separator '{separator}' "
            f"if so, and else --multi_label false{number}"
        )
    return SCORES if args.do_regression is None and _are_scores(rows) else ONE_CLASS, None


def _joined_label(rows: list[Labelled]) -> tuple[Labelled, str] | None:
    """A row whose label is made of others, and what joins them. A label's own name may well have the last four."""
    first_rows = {row.labels[0]: row for row in reversed(rows) if not row.is_list}
    for separator in "#|;,/+& ":
        pieces = {label: [piece.strip() for piece in label.split(separator)] for label in first_rows}
        starts, counts = {first for first, *_ in pieces.values()}, Counter(chain.from_iterable(pieces.values()))
        for label, (first, *later) in pieces.items():
            if later and all(later) and first not in later:
                recurs = separator in "#|;," and not starts.isdisjoint(later)
                recurs |= separator in "|;," and any(counts[one] > 1 and not one.isdigit() for one in (first, *later))
                if recurs or {first, *later} <= first_rows.keys():
                    return first_rows[label], separator
    return None


def parted(rows: list[Labelled], separator: str | None) -> list[Labelled]:
    if separator is None:
        return rows
    cells = (row.labels if row.is_list else map(label_text, row.labels[0].split(separator)) for row in rows)
    return [row._replace(labels=list(filter(None, labels))) for row, labels in zip(rows, cells, strict=True)]


def _are_scores(rows: list[Labelled]) -> bool:
    """Mostly numbers, and not all of them whole. But `1.10` may be a section, and `250000` a price."""
    places = {label: row.where for row in reversed(rows) for label in row.labels}
    values = {label: number for label in places if (number := as_number(label)) is not None}
    if len(amounts := list(filter(_AMOUNT.fullmatch, places))) > max(FEW_CLASSES, len(places) / 2):
        raise InputError(
            f"{places[amounts[0]]}: if the label {amounts[0]!r:.60} is a score, leave out its unit. "
            "If it names a class, say --do_regression false"
        )
    if sum(1 for row in rows for label in row.labels if label in values) <= len(rows) / 2:
        return False
    numbers, is_repeated = set(values.values()), 3 * len(values) <= len(rows)
    if has_fractions := any(number % 1 for number in numbers):
        are_few = len(values) <= FEW_CLASSES and min(numbers) >= 1 and any(number % 0.25 for number in numbers)
        is_padded = any(re.match(r"0\d", label) for label in values)
        is_doubtful = is_padded or (is_repeated and (are_few or len(numbers) < len(values)))
    else:  # classes are counted from 0 or 1, or are few and recur
        is_count = min(numbers) in (-1, 0, 1) and max(numbers) <= 2 * len(numbers)
        is_doubtful = not is_count and len(numbers) > (FEW_CLASSES if is_repeated else 4)
    if is_doubtful or any("," in label for label in values):
        label = max(values, key=lambda label: ("," in label, len(label)))
        raise InputError(
            f"{places[label]}: is the label {label!r:.60} a score or the name of a class? "
            "Say --do_regression true or false"
        )
    return has_fractions


def as_number(label: str) -> float | None:
    try:
        number = float(label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


def class_names(path: Path, rows: list[Labelled]) -> tuple[str, ...]:
    """In numeric or alphabetical order."""
    places = {label: row.where for row in reversed(rows) for label in row.labels}
    missing = set(MISSING) - ({"-"} if "+" in places else set())
    names = [label for label in places if label.casefold() not in missing]
    for label in names:
        if label.endswith(".") and label[:-1] in places:
            raise InputError(
                f"{places[label]}: the label {label!r:.60} also occurs without its full stop. Spell them alike"
            )
    if len(names) > MAX_CLASSES:
        raise InputError(f"{path} has {len(names):,} different labels. Check --label_column_name and --do_regression")
    names.sort(key=lambda label: (as_number(label) or 0, label.casefold(), label))
    warn_of_case(path, names)
    return tuple(names)


def warn_of_stray_rows(rows: list[Labelled], lone_classes: list[str]) -> None:
    """A line of totals, a second header or a slip of the finger reads as a row, and often makes a class."""
    lone = [(row.where, label) for row in rows for label in row.labels if label in lone_classes]
    for where, label in lone[:MAX_LONE_NAMED]:
        logger.warning(f"{where} is the only row of the class {label!r:.60}. If it is no example, delete it.")
    if len(lone) > MAX_LONE_NAMED:
        logger.warning(f"The same goes for {counted(len(lone) - MAX_LONE_NAMED, 'more class', 'more classes')}.")
    where, (text, *_), *_ = rows[-1]
    if _SUMMARY.fullmatch(text) and where not in dict(lone):
        logger.warning(f"{where} reads {text!r:.60}, as a line of totals does. If it is no example, delete it.")
