"""A class, several classes or a score for each text, or pair of texts."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel

from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError, counted
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.tables import DELIMITED, BrokenRows
from preprocessing.text import content_suffix

from .calibration import fit_temperature, last_layer, rescale
from .labels import (
    first_labelled_rows,
    labelled_rows,
    usual_column,
)
from .task import (
    NO_CLASS,
    OWN_TASK,
    Answer,
    CardText,
    Example,
    Guess,
    Guesser,
    Head,
    Inputs,
    Kind,
    Outcome,
    Outputs,
    RowMaker,
    Sign,
    Split,
    Task,
    TaskArguments,
    UnknownLabel,
    rounded,
    tidying,
)
from .text_labels import (
    FEW_CLASSES,
    MISSING,
    ONE_CLASS,
    SCORES,
    SEVERAL,
    Labelled,
    as_labelled,
    as_number,
    class_names,
    parted,
    problem_of,
    warn_of_stray_rows,
)

logger = logging.getLogger(__name__)

METRICS = {  # the default comes first
    ONE_CLASS: ("accuracy", "f1", "matthews"),
    SEVERAL: ("micro_f1", "accuracy"),
    SCORES: ("pearson", "spearman"),
}
BALANCES = (1, 0.75, 0.5, 0.25, 0)  # from classes that count alike, to the shares that they have in training
UNEQUAL = 2  # the ratio of two classes' shares from which balancing is worth a note
RIDGES = np.geomspace(1e-3, 1e5, 17)

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
# `Trainer` counts the labels of all micro-batches but those of -100, so such a score becomes the float beside it.
_NEXT_TO_IGNORED = float(np.nextafter(np.float32(IGNORE_INDEX), np.float32(0)))

_BALANCED = (
    "its classes are balanced, so it gives rare ones more often, and with higher probabilities, than their shares "
    "warrant. --balance_classes false keeps to the shares."
)
_USAGE = """\
from transformers import pipeline

checkpoint = {{ checkpoint }}
predict = pipeline("text-classification", model=checkpoint{{ at_revision }}{{ trust }})
print(predict({{ example }}{{ ", top_k=None" if config.get("problem_type") == "multi_label_classification" else "" }}))
"""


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
        texts, train_file = args.text_column_names or ["text"], args.files[0]
        start = first_labelled_rows(train_file, [*texts, "label", "labels"], args)
        columns = [*texts, usual_column(start, args.label_column_name, ("label", "labels"))]
        if len({column.casefold() for column in columns}) < len(columns):
            raise InputError(f"the text and label columns must differ, but they are {columns}")

        def rows_of(path: Path) -> tuple[list[Labelled], BrokenRows]:
            broken = BrokenRows(args.skip_broken)
            return list(as_labelled(labelled_rows(path, columns, args, broken), columns, broken)), broken

        rows, broken = rows_of(train_file)
        problem, separator = problem_of(rows, args)
        rows = parted(rows, separator)
        metric = args.metric_name or METRICS[problem][0]
        metric = "micro_f1" if (problem, metric) == (SEVERAL, "f1") else metric
        if metric not in METRICS[problem]:
            fitting = " or ".join(METRICS[problem]).replace("micro_", "")
            raise InputError(f"--metric_name {metric} does not fit {train_file}. Give {fitting}")
        kind = cls(() if problem == SCORES else class_names(train_file, rows), metric, problem)
        train = kind.split_of(train_file, rows, broken)
        if problem != SCORES and len(kind.labels) < 2:
            raise InputError(f"{train_file} has only one label, {''.join(kind.labels)!r}")
        counts = Counter(label for row in rows for label in row.labels)
        warn_of_stray_rows(rows, [label for label in kind.labels if counts[label] == 1])

        def read_labelled(path: Path) -> Split:
            rows, broken = rows_of(path)
            return kind.split_of(path, parted(rows, separator), broken)

        train, dev = args.with_dev(train, read_labelled, kind._classes_of)
        shown = ", ".join(f"{label} ({counts[label]:,})" for label in kind.labels[:FEW_CLASSES])
        logger.info(
            f"Read {len(train):,} training and {counted(len(dev), 'dev row')}. "
            f"Labels{', several to a row' * kind.has_several}: {shown or 'scores, as --do_regression true has them'}"
        )
        return Task(kind, train, {OWN_TASK: dev}, read_labelled=read_labelled)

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
            if self.gives_scores and as_number(label) is None:
                raise InputError(f"{row.where}: the label {label!r:.60} is not a number")
        return row

    def _label_of(self, row: Labelled) -> Any:
        if self.gives_scores:
            return as_number(row.labels[0])
        for label in row.labels:
            if label not in self.numbers:
                known = ", ".join(self.labels[:FEW_CLASSES])
                raise UnknownLabel(f"{row.where}: unknown label {label!r:.60}. The known ones are {known}")
        numbers = tuple(sorted({self.numbers[label] for label in row.labels}))
        return numbers if self.has_several else numbers[0]

    def _classes_of(self, label: Any) -> tuple[int, ...]:
        return () if self.gives_scores else label if self.has_several else (label,)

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
    def training(self, model: PreTrainedModel, train: Split, balances: bool) -> Iterator[None]:
        """Scores are learned with a mean of 0 and a deviation of 1, and the last layer then gets their own scale.

        Each of several labels starts at its share of the rows, or the first epochs would only learn that it is rare.
        To balance classes, training adds the logarithms of their shares to the logits, so the model need not.
        """
        last = last_layer(model)
        if self.gives_scores:
            mean = 0.0 if last.bias is None else float(np.mean(train.labels))
            scale = float(np.sqrt(np.mean(np.square(np.subtract(train.labels, mean))))) or 1.0

            def standardise(module: nn.Module, args: Any, inputs: Inputs) -> tuple[Any, Inputs]:
                return args, inputs | ({"labels": (inputs["labels"] - mean) / scale} if module.training else {})

            with model.register_forward_pre_hook(standardise, with_kwargs=True):
                yield
            rescale(model, scale, mean)
            return
        counts = Counter(number for label in train.labels for number in self._classes_of(label))
        shares = torch.tensor([(counts[number] + 1) / (len(train) + 2) for number in range(len(self.labels))])
        if self.has_several and last.bias is not None:
            last.bias.data = shares.logit().to(last.bias)
        if self.has_several or not balances:
            yield
            return
        last.register_buffer("log_shares", shares.log(), persistent=False)
        with last.register_forward_hook(lambda layer, _, out: out + layer.log_shares if layer.training else out):
            yield

    def encode(self, texts: Sequence[Any], labels: Sequence[Any], maker: RowMaker) -> list[Inputs]:
        """Each window of a long text has the text's label. A pair is cut, since each text is read beside the other."""
        rows, targets = [], self._as_marks(labels).tolist() if self.has_several else labels
        for row, text in zip(maker.rows(texts), texts, strict=True):
            if row["_is_cut"] and maker.reads_all and len(text) == 1 and maker.tokenizer.is_fast:
                inputs = [name for name in row if not name.startswith("_")]
                rows += [row | {name: one[name] for name in inputs} | {"_is_cut": False} for one in maker.windows(text)]
            else:
                rows.append(row)
        for row in rows if labels else ():
            label = targets[row["_text"]]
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
        return logits

    def _logits(self, rows: Sequence[Inputs], outputs: Outputs) -> np.ndarray:
        """Each text's: the mean of its windows', but one of several labels needs only one window."""
        windows = groupby(zip(rows, outputs, strict=True), lambda pair: pair[0]["_text"])
        join = np.maximum.reduce if self.has_several else lambda parts: sum(parts) / len(parts)
        return np.array([join([logits for _, logits in pairs]) for _, pairs in windows])

    def decode(self, texts: Sequence[Any], rows: Sequence[Inputs], outputs: Outputs) -> list[Guess]:
        logits = torch.from_numpy(self._logits(rows, outputs))
        if self.gives_scores:
            return [Guess(float(values[0]), values) for values in logits.numpy()]
        if self.has_several:
            return [Guess(tuple(np.flatnonzero(values > 0.5).tolist()), values) for values in logits.sigmoid().numpy()]
        return [Guess(int(values.argmax()), values) for values in logits.softmax(dim=-1).numpy()]

    def calibrate(self, model: PreTrainedModel, dev: Split, rows: Sequence[Inputs], outputs: Outputs) -> Outputs:
        """Balanced classes move back towards their shares, if that raises macro F1 by more than chance would."""
        logits, last = self._logits(rows, outputs), last_layer(model)
        if self.has_several:
            is_right = (logits > 0) == self._as_marks(dev.labels)
            fit_temperature(model, np.stack([logits.ravel(), np.zeros(logits.size)], axis=1), is_right.ravel())
        elif not self.gives_scores:
            if hasattr(last, "log_shares") and last.bias is not None:
                shifts = [(1 - balance) * last.get_buffer("log_shares").cpu().numpy() for balance in BALANCES]
                scores = np.array([self.progress(dev, (logits + shift).argmax(axis=1)) for shift in shifts])
                shift = shifts[scores.argmax() if scores.max() > scores[0] + len(dev) ** -0.5 else 0]
                rescale(model, shift=shift)
                last.log_shares = last.get_buffer("log_shares") - torch.from_numpy(shift).to(last.bias)
                logits, outputs = logits + shift, [output + shift for output in outputs]
            fit_temperature(model, logits, logits.argmax(axis=1) == dev.labels)
        return outputs

    def notes(self, model: PreTrainedModel) -> list[str]:
        log_shares = getattr(last_layer(model), "log_shares", torch.zeros(1))  # what of them the logits leave out
        return [_BALANCED] if np.ptp(log_shares.cpu().numpy()) > np.log(UNEQUAL) else []

    def score(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        from scipy import stats  # these take seconds, and only fine-tuning needs them
        from sklearn import metrics

        if self.gives_scores:
            correlation = stats.pearsonr if self.metric == "pearson" else stats.spearmanr
            return None if self.is_constant(guessed) else float(correlation(guessed, dev.labels).statistic)
        pair = [self._as_marks(labels) if self.has_several else labels for labels in (dev.labels, guessed)]
        if self.metric.endswith("f1"):
            average = self.metric[:-3] or ("binary" if len(self.labels) == 2 else "macro")
            return float(metrics.f1_score(*pair, average=average, zero_division=0))
        return float((metrics.accuracy_score if self.metric == "accuracy" else metrics.matthews_corrcoef)(*pair))

    def progress(self, dev: Split, guessed: Any) -> float | None:
        """The same under every metric, so that another needs no new run. Accuracy would not miss a rare class."""
        metric = "pearson" if self.gives_scores else "micro_f1" if self.has_several else "macro_f1"
        return replace(self, metric=metric).score(dev, guessed)

    def details(self, dev: Split, guessed: Sequence[Any], guess: Callable[[list[Any]], list[Any]]) -> dict[str, float]:
        """The other metrics."""
        others = METRICS[self.problem_type or ONE_CLASS] if len(set(dev.labels)) > 1 else ()
        scores = {name: replace(self, metric=name).score(dev, guessed) for name in others if name != self.metric}
        return {name: score for name, score in scores.items() if score is not None}

    def baseline(self, train: Split, vectors: Callable[[Sequence[Any]], np.ndarray]) -> Callable[[Split], list[Any]]:
        """Ridge regression, whose penalty is picked by leaving out each training row."""
        from sklearn.linear_model import RidgeClassifierCV, RidgeCV

        if self.gives_scores or self.has_several:
            model = RidgeCV(RIDGES)
        else:
            model = RidgeClassifierCV(RIDGES, class_weight="balanced")
        model.fit(vectors(train.texts), self._as_marks(train.labels) if self.has_several else train.labels)

        def guessed(split: Split) -> list[Any]:
            found = model.predict(vectors(split.texts))
            return [tuple(np.flatnonzero(row > 0.5).tolist()) for row in found] if self.has_several else found.tolist()

        return guessed

    def outcomes(self, dev: Split, guess: Guesser) -> Iterator[Outcome]:
        if self.gives_scores:
            return
        for texts, label, (found, probabilities) in zip(dev.texts, dev.labels, guess(dev.texts), strict=True):
            if not self.has_several:
                yield Outcome(" | ".join(texts), self.labels[label], self.labels[found], rounded(probabilities[found]))
            for number in sorted({*label, *found}) if self.has_several else ():
                true, predicted = (self.labels[number] if number in given else NO_CLASS for given in (label, found))
                probability = max(probabilities[number], 1 - probabilities[number])
                yield Outcome(" | ".join(texts), true, predicted, rounded(probability))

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
