"""A class, several classes or a score for each text, or pair of texts."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError, counted
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tables import DELIMITED, BrokenRows, Row
from preprocessing.text import content_suffix

from .labels import (
    FASTTEXT,
    MAX_CLASSES,
    first_labelled_rows,
    label_text,
    labelled_rows,
    unpacked,
    usual_column,
    warn_of_case,
)
from .task import (
    OWN_TASK,
    Answer,
    CardText,
    Example,
    Guess,
    Head,
    Inputs,
    Kind,
    RowMaker,
    Sign,
    Split,
    Task,
    TaskArguments,
    rounded,
    tidy_text,
    tidying,
)

logger = logging.getLogger(__name__)

ONE_CLASS, SEVERAL, SCORES = "single_label_classification", "multi_label_classification", "regression"
METRICS = {  # the default comes first
    ONE_CLASS: ("accuracy", "f1", "matthews"),
    SEVERAL: ("f1", "accuracy"),
    SCORES: ("pearson", "spearman"),
}
MISSING = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")
THRESHOLD = 0.5  # for each label, where a text may have several
FEW_CLASSES, MAX_LONE_NAMED = 20, 3

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_AMOUNT = re.compile(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
# `Trainer` counts the labels of all micro-batches but those of -100, so such a score becomes the float beside it.
_NEXT_TO_IGNORED = float(np.nextafter(np.float32(IGNORE_INDEX), np.float32(0)))

_USAGE = """\
from transformers import pipeline

checkpoint = {{ checkpoint }}
predict = pipeline("text-classification", model=checkpoint{{ at_revision }}{{ trust }})
print(predict({{ example }}{{ ", top_k=None" if config.get("problem_type") == "multi_label_classification" else "" }}))
"""


class Labelled(NamedTuple):
    where: str
    texts: tuple[str, ...]
    labels: list[str]  # as written
    is_list: bool  # whether the file says that there may be several


class Texts(Kind):
    """A row's label is a class's number, a tuple of them, or a score."""

    DESCRIPTION = "labelled texts"
    HEAD = Head(
        "text classification", "ForSequenceClassification", AutoModelForSequenceClassification, {"logits": ("batch",)}
    )
    CARD = CardText(
        "a model that labels or scores a text",
        "AutoModelForSequenceClassification",
        "text-classification",
        "text-classification",
        _USAGE,
    )

    @classmethod
    def sign(cls, args: TaskArguments) -> Sign:
        return Sign("it is a table")

    @classmethod
    def read(cls, args: TaskArguments) -> Task:
        """The training file decides what the labels are."""
        texts, (train_file, dev_file) = args.text_column_names or ["text"], args.files
        start = first_labelled_rows(train_file, [*texts, "label", "labels"], args)
        columns = [*texts, usual_column(start, args.label_column_name, ("label", "labels"))]
        if len({column.casefold() for column in columns}) < len(columns):
            raise InputError(f"the text and label columns must differ, but they are {columns}")

        def rows_of(path: Path) -> tuple[list[Labelled], BrokenRows]:
            broken = BrokenRows(args.skip_broken)
            return list(as_labelled(labelled_rows(path, columns, args, broken), columns, broken)), broken

        rows, broken = rows_of(train_file)
        problem, separator = _problem(rows, args)
        rows = _parted(rows, separator)
        metric = args.metric_name or METRICS[problem][0]
        if metric not in METRICS[problem]:
            raise InputError(f"--metric_name {metric} does not fit {train_file}. Give {' or '.join(METRICS[problem])}")
        metric = "micro_f1" if (problem, metric) == (SEVERAL, "f1") else metric
        kind = cls(() if problem == SCORES else _class_names(train_file, rows), metric, problem)
        train = kind.split_of(train_file, rows, broken)
        if problem != SCORES and len(kind.labels) < 2:
            raise InputError(f"{train_file} has only one label, {''.join(kind.labels)!r}")
        counts = Counter(label for row in rows for label in row.labels)
        _warn_of_stray_rows(rows, [label for label in kind.labels if counts[label] == 1])
        rows, broken = rows_of(dev_file)
        dev = kind.split_of(dev_file, _parted(rows, separator), broken)
        shown = ", ".join(f"{label} ({counts[label]:,})" for label in kind.labels[:FEW_CLASSES])
        logger.info(
            f"Read {len(train):,} training and {counted(len(dev), 'dev row')}. "
            f"Labels{', several to a row' * kind.has_several}: {shown or 'scores, as --do_regression true has them'}"
        )
        return Task(kind, train, {OWN_TASK: dev})

    def split_of(self, source: object, rows: Iterable[Labelled], broken: BrokenRows) -> Split:
        """An unknown label is never skipped, since leaving out what a model cannot know would flatter it."""
        kept = list(broken.counted(source, broken.without(self._checked, rows)))
        if not kept:
            raise InputError(f"{source} has no rows")
        if empty := [row.where for row in kept if not all(row.texts)]:
            logger.warning(f"Keeping {counted(len(empty), 'row')} with an empty text. The first is {empty[0]}")
        multiline = [row.where for row in kept if "\n" in "".join(row.texts)]
        if multiline and content_suffix(Path(str(source))) in DELIMITED:
            logger.warning(f"Some rows span lines. Check that a stray quote has not joined rows at {multiline[0]}")
        return Split(str(source), [row.texts for row in kept], list(map(self._label_of, kept)))

    def _checked(self, row: Labelled) -> Labelled:
        if len(row.labels) > 1 and not self.has_several:
            raise InputError(f"{row.where}: the label {row.labels!r:.60} is not a single value. See --multi_label")
        for label in row.labels if self.has_several else row.labels or [""]:
            if label.casefold() in MISSING and label not in self.labels:
                fix = "--multi_label allows a row without one" if row.is_list else "if that is a class, rename it"
                raise InputError(f"{row.where}: the label is missing (it reads {label!r:.60}; {fix})")
            if self.gives_scores and _THOUSANDS.fullmatch(label):
                raise InputError(
                    f"{row.where}: the comma in {label!r:.60} could mark thousands or decimals. Write it without one"
                )
            if self.gives_scores and _as_number(label) is None:
                raise InputError(f"{row.where}: the label {label!r:.60} is not a number")
        return row

    def _label_of(self, row: Labelled) -> Any:
        if self.gives_scores:
            return _as_number(row.labels[0])
        for label in row.labels:
            if label not in self.numbers:
                known = ", ".join(self.labels[:FEW_CLASSES])
                raise InputError(f"{row.where}: unknown label {label!r:.60}. The known ones are {known}")
        numbers = tuple(sorted({self.numbers[label] for label in row.labels}))
        return numbers if self.has_several else numbers[0]

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels)}

    @property
    def has_several(self) -> bool:
        return self.problem_type == SEVERAL

    @property
    def gives_scores(self) -> bool:
        return self.problem_type == SCORES or (self.problem_type is None and len(self.labels) == 1)

    def check(self, dev: Split) -> None:
        if self.metric != "accuracy" and (not any(dev.labels) if self.has_several else len(set(dev.labels)) < 2):
            raise InputError(f"{dev.source}: {self.metric} is undefined, since the rows in use all have the same label")

    @contextmanager
    def training(self, model: PreTrainedModel, train: Split) -> Iterator[None]:
        """Scores are learned with a mean of 0 and a deviation of 1, and the last layer then gets their own scale.

        Each of several labels starts at its share of the rows, or the first epochs would only learn that it is rare.
        """
        layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
        *_, last = (layer for layer in layers if layer.out_features == model.config.num_labels)
        if self.has_several and last.bias is not None:
            shares = (self._as_marks(train.labels).sum(axis=0) + 1) / (len(train) + 2)
            last.bias.data = torch.tensor(shares).logit().to(last.bias)
        if not self.gives_scores:
            yield
            return
        mean = 0.0 if last.bias is None else float(np.mean(train.labels))
        scale = float(np.sqrt(np.mean(np.square(np.subtract(train.labels, mean))))) or 1.0

        def standardise(module: nn.Module, args: Any, inputs: Inputs) -> tuple[Any, Inputs]:
            return args, inputs | {"labels": (inputs["labels"] - mean) / scale}

        with model.register_forward_pre_hook(standardise, with_kwargs=True):
            yield
        with torch.no_grad():
            last.weight.mul_(scale)
            if last.bias is not None:
                last.bias.mul_(scale).add_(mean)

    def encode(self, texts: Sequence[Any], labels: Sequence[Any], maker: RowMaker) -> list[Inputs]:
        rows = maker.rows(texts)
        for row, label in zip(rows, self._as_marks(labels).tolist() if self.has_several else labels, strict=False):
            row["labels"] = _NEXT_TO_IGNORED if self.gives_scores and np.float32(label) == IGNORE_INDEX else label
        return rows

    def _as_marks(self, labels: Sequence[tuple[int, ...]]) -> np.ndarray:
        marks = np.zeros((len(labels), len(self.labels)))
        for row, numbers in zip(marks, labels, strict=True):
            row[list(numbers)] = 1
        return marks

    def tokenizer(self, encoder: Encoder) -> Any:
        """A pipeline does not tidy its text, so a tokenizer that minds a stray space has to."""
        own = encoder.tokenizer
        return own if own.tokenize(" a\u00a0b ") == own.tokenize("a b") else tidying(own)

    def reduce(self, logits: Tensor) -> Tensor:
        return logits if self.gives_scores else logits.sigmoid() if self.has_several else logits.softmax(dim=-1)

    def decode(self, texts: Sequence[Any], rows: Sequence[Inputs], outputs: Sequence[np.ndarray]) -> list[Guess]:
        if self.has_several:
            return [Guess(tuple(np.flatnonzero(values > THRESHOLD).tolist()), values) for values in outputs]
        return [Guess(float(values[0]) if self.gives_scores else int(values.argmax()), values) for values in outputs]

    def score(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        from scipy import stats  # these take seconds, and only fine-tuning needs them
        from sklearn import metrics

        if self.gives_scores:
            correlation = stats.pearsonr if self.metric == "pearson" else stats.spearmanr
            return None if self.is_constant(guessed) else float(correlation(guessed, dev.labels).statistic)
        pair = [self._as_marks(labels) if self.has_several else labels for labels in (dev.labels, guessed)]
        if self.metric in ("f1", "micro_f1"):
            average = "micro" if self.has_several else "binary" if len(self.labels) == 2 else "macro"
            return float(metrics.f1_score(*pair, average=average, zero_division=0))
        return float((metrics.accuracy_score if self.metric == "accuracy" else metrics.matthews_corrcoef)(*pair))

    def error(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        return float(np.abs(np.subtract(dev.labels, guessed)).mean()) if self.gives_scores else None

    def majority(self, train: Split, dev: Split) -> list[Any]:
        return [float(np.median(train.labels)) if self.gives_scores else mode(train.labels)] * len(dev)

    @cached_property
    def classes(self) -> Sequence[int | str]:
        """A config has only names, but a data frame's whole numbers should equal their predictions."""
        are_numbers = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in self.labels)
        return list(map(int, self.labels)) if are_numbers else self.labels

    @cached_property
    def columns(self) -> list[str]:
        if self.gives_scores:
            return ["predicted_score"] if len(self.labels) == 1 else [f"predicted_{label}" for label in self.labels]
        main = ["predicted_labels", "probabilities"] if self.has_several else ["predicted_label", "probability"]
        return [*main, *(f"probability_{label}" for label in self.labels if self.flags.all_probabilities)]

    def answer(self, example: Example, text: Any, guess: Guess) -> Answer:
        chosen, values = guess
        cells: list[Any]
        if self.gives_scores:
            cells = [rounded(value, digits=7) for value in values]
        elif self.has_several:
            cells = [[self.classes[number] for number in chosen], [rounded(values[number]) for number in chosen]]
        else:
            cells = [self.classes[chosen], rounded(values[chosen])]
        each = map(rounded, values) if self.flags.all_probabilities and not self.gives_scores else ()
        return dict(zip(self.columns, [*cells, *each], strict=True))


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


def _problem(rows: list[Labelled], args: TaskArguments) -> tuple[str, str | None]:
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
        number = ", or --do_regression true if it is a number" if _as_number(row.labels[0]) is not None else ""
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


def _parted(rows: list[Labelled], separator: str | None) -> list[Labelled]:
    if separator is None:
        return rows
    cells = (row.labels if row.is_list else map(label_text, row.labels[0].split(separator)) for row in rows)
    return [row._replace(labels=list(filter(None, labels))) for row, labels in zip(rows, cells, strict=True)]


def _are_scores(rows: list[Labelled]) -> bool:
    """Mostly numbers, and not all of them whole. But `1.10` may be a section, and `250000` a price."""
    places = {label: row.where for row in reversed(rows) for label in row.labels}
    values = {label: number for label in places if (number := _as_number(label)) is not None}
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


def _as_number(label: str) -> float | None:
    try:
        number = float(label.replace(",", ".") if _DECIMAL_COMMA.fullmatch(label) else label)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None


def _class_names(path: Path, rows: list[Labelled]) -> tuple[str, ...]:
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
    names.sort(key=lambda label: (_as_number(label) or 0, label.casefold(), label))
    warn_of_case(path, names)
    return tuple(names)


def _warn_of_stray_rows(rows: list[Labelled], lone_classes: list[str]) -> None:
    """A line of totals, a second header or a slip of the finger reads as a row, and often makes a class."""
    lone = [(row.where, label) for row in rows for label in row.labels if label in lone_classes]
    for where, label in lone[:MAX_LONE_NAMED]:
        logger.warning(f"{where} is the only row of the class {label!r:.60}. If it is no example, delete it.")
    if len(lone) > MAX_LONE_NAMED:
        logger.warning(f"The same goes for {counted(len(lone) - MAX_LONE_NAMED, 'more class', 'more classes')}.")
    where, (text, *_), *_ = rows[-1]
    if _SUMMARY.fullmatch(text) and where not in dict(lone):
        logger.warning(f"{where} reads {text!r:.60}, as a line of totals does. If it is no example, delete it.")
