"""What a kind of task is, and what every kind is given: the flags, a task's rows, and a tokenizer."""

import dataclasses
import logging
import random
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from tokenizers import Tokenizer, normalizers
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend
from transformers.hf_argparser import HfArg

from base_dacbert.encoder import Encoder
from base_dacbert.errors import InputError
from base_dacbert.files.storage import digest
from base_dacbert.settings import require_at_least
from preprocessing.arguments import ParsingArguments
from preprocessing.delimited import TableFlags
from preprocessing.rows.vocabulary import without_excess
from preprocessing.tables import write_table
from preprocessing.treebanks.conllu import Sentence
from preprocessing.word_columns import Block

logger = logging.getLogger(__name__)

OWN_TASK = "custom"  # the name of a user's task in folders and records
NO_CLASS = "(none)"  # where a label or an entity was missed, or was predicted without cause
DEV_SHARE, MOST_HELD_OUT = 0.1, 2000  # of the training file's rows, where there is no dev file
FEWEST_TO_SHARE = 5  # texts of a class, for it to give one to the dev rows

Inputs = dict[str, Any]  # of one row, unpadded. Keys that start with `_` are notes, which the model does not get
Outputs = Sequence[np.ndarray]  # for each row, what `reduce` left of the model's
Answer = dict[str, Any]  # the columns that `predict` adds to a row


class UnknownLabel(InputError):
    """One that the training file lacks."""


@dataclass
class TaskArguments(TableFlags, ParsingArguments):
    """The flags of a task in a user's own files, and of the rows that are used."""

    train_file: str | None = HfArg(default=None, help="Your task: CSV, TSV, JSON, Parquet, CoNLL columns or CoNLL-U.")
    validation_file: str | None = HfArg(default=None, help="The dev set. By default a tenth of the training file.")
    test_file: str | None = HfArg(default=None, help="A file to write predictions for, and to score if it has labels.")
    task_kind: str | None = HfArg(
        default=None, help="text for labelled texts, tags for words, roles, or parse. By default the file shows it."
    )
    text_column_names: list[str] = HfArg(
        default_factory=list, help="One or two columns of text, by default text; or that of words, by name or number."
    )
    label_column_name: str | None = HfArg(
        default=None, help="The column of labels, by default label; or that of tags, by default upos or the last."
    )
    do_regression: bool | None = HfArg(
        default=None, help="Whether the labels are scores. By default, if they are numbers and not all whole."
    )
    multi_label: bool | None = HfArg(
        default=None, help="Whether a row may have several labels. By default, if a row has a list of several."
    )
    label_separator: str | None = HfArg(default=None, help="What joins several labels in a cell, such as a comma.")
    metric_name: Literal["accuracy", "f1", "matthews", "pearson", "spearman"] | None = HfArg(
        default=None, help="By default accuracy, but pearson for scores, and f1 for entities and for several labels."
    )
    max_seq_length: int | None = HfArg(
        default=None, help="Cut texts here. By default they are read whole, in windows. For tags: the window, 128."
    )
    max_train_samples: int | None = HfArg(default=None, help="Train on a fixed random sample of this many rows.")
    max_eval_samples: int | None = HfArg(default=None, help="Score on a fixed random sample of this many dev rows.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(self, max_seq_length=8, max_train_samples=1, max_eval_samples=1, preprocessing_num_workers=1)
        self.text_column_names = text_columns(self.text_column_names)

    @property
    def files(self) -> list[Path]:
        """For training and, if there is one, for validation."""
        return [Path(name) for name in (self.train_file, self.validation_file) if name]

    def with_dev(
        self,
        train: "Split",
        read: Callable[[Path], "Split"],
        classes_of: Callable[[Any], Collection[Any]] = lambda _: (),
    ) -> tuple["Split", "Split"]:
        """The dev rows are those of their file, or else are held out. `classes_of` takes a row's label."""
        return (train, read(Path(self.validation_file))) if self.validation_file else train.held_out(classes_of)

    def refuse(self, names: list[str], reason: str) -> None:
        if given := [name for name in names if getattr(self, name) not in (None, [])]:
            raise InputError(f"--{given[0]} {reason}")


def text_columns(given: list[str]) -> list[str]:
    names = [name for names in given for name in names.split(",")]
    if len(names) > 2:
        raise InputError("--text_column_names takes one or two columns")
    return names


@dataclass
class AnswerFlags:
    """The flags of `predict` that the kinds act on."""

    all_probabilities: bool = HfArg(default=False, help="For classes, add a column with each one's probability.")
    split_at_spaces: bool = HfArg(default=False, help="For tags, roles and trees: spaces already part all the words.")
    sentence_per_line: bool = HfArg(default=False, help="For a parser: take each line or row as one sentence.")
    language: str | None = HfArg(
        default=None, help="For tags and roles: whose rules split text into words. By default the model's, or en."
    )
    parser: str | None = HfArg(default=None, help="The spaCy pipeline, for a model that needs one; by default its own.")


@dataclass(frozen=True)
class Split:
    source: str  # for messages
    texts: list[Any]  # for each row: one or two texts, a sentence's words, or those with its predicates
    labels: list[Any]  # for each row: a class's number, a score, or tags or roles. Empty for a test split

    def __len__(self) -> int:
        return len(self.texts)

    def sample(self, size: int | None) -> "Split":
        """The same rows whatever the run's seed. Not the first ones, since files are often sorted."""
        if size is None or size >= len(self):
            return self
        return self._of(np.random.default_rng(0).permutation(len(self))[:size], self.source)

    def held_out(self, classes_of: Callable[[Any], Collection[Any]]) -> tuple["Split", "Split"]:
        """Training and dev rows. Each class gives its share, and the copies of a text stay together."""
        copies, strata = defaultdict[str, list[int]](list), defaultdict[Any, list[list[int]]](list)
        for row, text in enumerate(self.texts):
            copies[repr(text)].append(row)
        groups = random.Random(0).sample(list(copies.values()), len(copies))
        classes = [{name for row in rows for name in classes_of(self.labels[row])} for rows in groups]
        counts = Counter(chain.from_iterable(classes))
        rarest = [min(names, key=lambda name: (counts[name], name), default=None) for names in classes]
        sizes = Counter(rarest)
        for rows, name in zip(groups, rarest, strict=True):
            if name is None or counts[name] >= FEWEST_TO_SHARE:
                strata[name if sizes[name] >= FEWEST_TO_SHARE else None].append(rows)
        share, dev = min(DEV_SHARE, MOST_HELD_OUT / len(self)), set[int]()
        for texts in strata.values():
            room = max(round(share * sum(map(len, texts))), min(map(len, texts)))
            for rows in texts:
                if len(rows) <= room:
                    dev, room = dev | set(rows), room - len(rows)
        if len(dev) < 2:
            raise InputError(f"{self.source} has too few different rows to hold some out. Give a --validation_file")
        logger.info(
            f"There is no --validation_file, so {len(dev):,} of the {len(self):,} rows are held out as dev rows."
        )
        if unseen := counts.keys() - {name for row in dev for name in classes_of(self.labels[row])}:
            logger.warning(f"The dev rows lack {len(unseen)} of the {len(counts)} classes, which are too rare.")
        return self._of(set(range(len(self))) - dev, self.source), self._of(dev, f"{self.source}, held out")

    def _of(self, rows: Iterable[int], source: str) -> "Split":
        rows = sorted(rows)
        return Split(source, [self.texts[row] for row in rows], [self.labels[row] for row in rows])


@dataclass(frozen=True)
class Task:
    kind: "Kind"
    train: Split
    dev: dict[str, Split]  # by the name under which its scores are recorded
    name: str = OWN_TASK
    test: dict[str, Split] = field(default_factory=dict)  # of a GLUE task
    published_sizes: dict[str, int] | None = None  # of "train" and each dev split, for a GLUE task
    read_labelled: Callable[[Path], Split] | None = None  # reads a further file as the dev file was read

    def sample(self, train_size: int | None, dev_size: int | None) -> Self:
        dev = {name: split.sample(dev_size) for name, split in self.dev.items()}
        return dataclasses.replace(self, train=self.train.sample(train_size), dev=dev)

    def warn_of_copies(self, split: Split) -> None:
        seen = {tuple(self.kind.strings(text)) for text in self.train.texts}
        if both := sum(tuple(self.kind.strings(text)) in seen for text in split.texts):
            rows = f"{both:,} of the {len(split):,} rows of {split.source}"
            logger.warning(f"{rows} are in the training file too, which flatters the score.")

    def fingerprint(self, metric: str | None = None) -> str:
        splits = [(split.texts, split.labels) for split in (self.train, *self.dev.values())]
        return digest(metric or self.kind.metric, self.kind.labels, splits)


@dataclass(frozen=True)
class Example:
    """A row of the input of `predict` or `embed`, whatever it was read from."""

    where: str
    columns: dict[str, Any]  # the row's own, which go into the output
    texts: tuple[str, ...]  # one, or a pair, as written
    words: Sequence[str] | None = None  # if the text came split into them
    block: Block | None = None  # its lines in a CoNLL file
    sentence: Sentence | None = None  # or those in CoNLL-U, for a kind that `READS_TREEBANKS`


def tidy_text(value: Any) -> str:
    """Empty for null, and for NaN, which is how pandas writes it."""
    text = "" if value is None or value != value else str(value)
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ").strip()


@dataclass(frozen=True)
class RowMaker:
    """A tokenizer, with the most tokens that a row may have."""

    tokenizer: Any
    max_length: int
    reads_all: bool = False  # whether a kind that could cut a long text is to read it in windows

    def rows(self, texts: Sequence[tuple[str, ...]]) -> list[Inputs]:
        """One for each text or pair. `_text` is its place among them, and `_is_cut` says if it lost its end."""
        rows, encoded = self._tokenized([without_excess(self.tokenizer, row, self.max_length) for row in texts])
        for place, row in enumerate(rows):
            is_full = len(row["input_ids"]) == self.max_length
            # A tokenizer in Python does not say what it has cut off, so every full row counts.
            row["_is_cut"] = is_full and (not encoded.is_fast or bool(encoded.encodings[place].overflowing))
            row["_text"] = place
        return rows

    def windows(self, texts: Sequence[str]) -> list[Inputs]:
        """As many rows as each text needs, overlapping by half, with the tokens' offsets."""
        room = self.max_length - self.tokenizer.num_special_tokens_to_add()
        wanted = {f"return_{name}": True for name in ("overflowing_tokens", "offsets_mapping", "special_tokens_mask")}
        rows, _ = self._tokenized([(text,) for text in texts], stride=room // 2, **wanted)
        for row in rows:
            row["_text"] = row.pop("overflow_to_sample_mapping")
        return rows

    def _tokenized(self, texts: Sequence[tuple[str, ...]], **options: Any) -> tuple[list[Inputs], Any]:
        options |= {"truncation": True, "max_length": self.max_length, "return_attention_mask": True, "verbose": False}
        encoded = self.tokenizer(*map(list, zip(*texts, strict=True)), **options)
        return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)], encoded


def with_backend(tokenizer: Any, backend: Tokenizer) -> TokenizersBackend:
    """A tokenizer that is saved and loaded whole. A family's own class would build its rules anew."""
    kept = {name: getattr(tokenizer, name) for name in ("model_max_length", "model_input_names", "padding_side")}
    return TokenizersBackend(tokenizer_object=backend, **kept, **tokenizer.special_tokens_map)


def tidying(tokenizer: Any, *further: normalizers.Normalizer) -> TokenizersBackend:
    """A copy that first does as `tidy_text` does."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    steps = [normalizers.NFC(), normalizers.Replace("\u00a0", " "), normalizers.Strip(), *further]
    backend.normalizer = normalizers.Sequence(steps + ([] if backend.normalizer is None else [backend.normalizer]))
    return with_backend(tokenizer, backend)


@dataclass(frozen=True)
class Head:
    """A model's head: how a checkpoint with it is known and opened, and what its ONNX graph takes and gives."""

    name: str
    architecture: str  # how the name of a checkpoint's class ends
    loader: Any  # its `from_pretrained` opens the checkpoint
    outputs: dict[str, tuple[str, ...]]  # each with the names of its axes that vary
    token_axes: tuple[str, ...] = ("batch", "tokens")  # those of the tokenizer's outputs
    further_inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    example: Callable[[dict[str, Tensor]], dict[str, Tensor]] = dict  # its inputs, made up from a tokenizer's batch


class CardText(NamedTuple):
    purpose: str
    auto_class: str
    hub_task: str | None  # the pipeline that runs the model
    result_task: str  # under which the Hub lists its scores
    usage: str | None = None  # Jinja for lines of Python, where the plain call of the pipeline will not do


class Sign(NamedTuple):
    """What shows a file to hold a kind of task."""

    reason: str
    is_doubtful: bool = False


class Guess(NamedTuple):
    """A model's output for one text. `label` is what `score` takes."""

    label: Any
    probability: Any = None


class Outcome(NamedTuple):
    """What the model made of one text, label, word or entity of the dev rows."""

    text: str
    label: str
    predicted: str
    probability: float  # of what was predicted


Guesser = Callable[[Sequence[Any]], list[Guess]]  # takes texts


@dataclass
class Kind(ABC):
    """A kind of task, with one set of labels. It has all that differs between kinds, so no command asks which it has.

    Fine-tuning gets one from `read`, and `predict` from `of_model`. Both then take texts through `encode`, the model,
    `reduce` and `decode`.
    """

    DESCRIPTION: ClassVar[str]
    HEAD: ClassVar[Head]
    CARD: ClassVar[CardText]
    HAS_WORDS: ClassVar[bool] = False  # whether it labels them, and so reads a long text in windows
    READS_TREEBANKS: ClassVar[bool] = False  # and running text, whose sentences it finds itself
    FEWEST_SEEN: ClassVar[int] = 4800  # rows, over all epochs of a run of the default length
    CONLL_SUFFIX: ClassVar[str | None] = None  # of the files that `write_lines` can fill
    WHEN_CUT: ClassVar[str] = "truncated to"  # so many tokens

    labels: tuple[str, ...]  # empty for scores that are still to be learned
    metric: str = ""
    problem_type: str | None = None  # as transformers' configs have it
    flags: AnswerFlags = field(default_factory=AnswerFlags)

    # The rows

    @classmethod
    def sign(cls, args: TaskArguments) -> Sign | None:
        """None unless the training file shows that it is of this kind."""
        return None

    @classmethod
    @abstractmethod
    def read(cls, args: TaskArguments) -> Task:
        """Read and check every row of the training and dev files, so that no bad one is met after hours."""

    def check(self, dev: Split) -> None:  # noqa: B027 (most splits can be scored)
        """Refuse, before any training, a sample of the rows on which the metric is undefined."""

    def strings(self, text: Any) -> Sequence[str]:
        """What the model reads of a row: its one or two texts, or its words."""
        return text

    # The head

    def tokenizer(self, encoder: Encoder) -> Any:
        """The one to train with. It is saved with the model."""
        return encoder.tokenizer

    def usual_length(self, task: Task, tokenizer: Any) -> int | None:
        """The tokens in a row without `--max_seq_length`. None is as many as the model can read."""
        return None

    def new_model(self, build: Callable[[Any], PreTrainedModel]) -> PreTrainedModel:
        """`build` takes an Auto class, and gives the encoder with that head and these labels."""
        return build(self.HEAD.loader)

    @contextmanager
    def training(self, model: PreTrainedModel, train: Split, balances: bool) -> Iterator[None]:
        """Surrounds the training of a new model. `balances` asks that rare classes count as much as common ones."""
        yield

    @abstractmethod
    def encode(self, texts: Sequence[Any], labels: Sequence[Any], maker: RowMaker) -> list[Inputs]:
        """The model's rows, each with the `_text` that it is from, and with `labels` unless these are empty."""

    @abstractmethod
    def reduce(self, logits: Tensor) -> Tensor:
        """What `decode` needs of a batch, so that its logits need not leave the device."""

    @abstractmethod
    def decode(self, texts: Sequence[Any], rows: Sequence[Inputs], outputs: Outputs) -> list[Guess]:
        """A guess for each text, from the reduced output for each of their rows."""

    def calibrate(self, model: PreTrainedModel, dev: Split, rows: Sequence[Inputs], outputs: Outputs) -> Outputs:
        """Fit a trained model's probabilities to the dev rows. Returns outputs that give its guesses from now on."""
        return outputs

    def notes(self, model: PreTrainedModel) -> list[str]:
        """What a user must know to read a trained model's answers."""
        return []

    # The metric

    @abstractmethod
    def score(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        """Higher is better. None where the metric is undefined."""

    def progress(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        """The score that picks the best epoch."""
        return self.score(dev, guessed)

    def error(self, dev: Split, guessed: Sequence[Any]) -> float | None:
        """The mean absolute error, of labels that have a scale."""
        return None

    def details(self, dev: Split, guessed: Sequence[Any], guess: Callable[[list[Any]], list[Any]]) -> dict[str, float]:
        """Further scores for the table, by name. `guess` gives the model's labels for other texts."""
        return {}

    @abstractmethod
    def majority(self, train: Split, dev: Split) -> list[Any]:
        """The guessed labels that give the commonest one of training everywhere."""

    def baseline(
        self, train: Split, vectors: Callable[[Sequence[Any]], np.ndarray]
    ) -> Callable[[Split], list[Any]] | None:
        """What guesses a split's labels from the frozen encoder's vectors, if the kind has such a model."""
        return None

    def outcomes(self, dev: Split, guess: Guesser) -> Iterable[Outcome]:
        """For the scores of each class."""
        return ()

    def is_constant(self, guessed: Sequence[Any]) -> bool:
        return len(set(guessed)) == 1

    # The predictions

    @classmethod
    def of_model(cls, config: PreTrainedConfig, flags: AnswerFlags) -> Self:
        labels = tuple(config.id2label.get(number, f"LABEL_{number}") for number in range(config.num_labels))
        return cls(labels, problem_type=config.problem_type, flags=flags)

    @classmethod  # noqa: B027 (most kinds need only a text)
    def check_example(cls, example: Example) -> None:
        """Refuse a row of the input before the model runs."""

    def text_of(self, example: Example) -> Any:
        """In the form of a split's texts."""
        return tuple(map(tidy_text, example.texts))

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The keys of an answer, in order. One starts with `predicted_`."""

    @abstractmethod
    def answer(self, example: Example, text: Any, guess: Guess) -> Answer: ...

    def write_lines(self, path: Path, answered: Iterable[tuple[Example, Answer]]) -> None:
        """A file with the `CONLL_SUFFIX`."""
        raise NotImplementedError

    def write_test(self, path: Path, answered: Iterable[tuple[Example, Answer]], kept: Sequence[str] = ()) -> None:
        """The predictions for `--test_file`, before the `kept` columns of its own."""
        if self.CONLL_SUFFIX:
            self.write_lines(path, answered)
            return
        names = {name: f"{name}_2" if name in ("index", "prediction") else name for name in kept}
        rows = (
            {"index": index, "prediction": self.test_cell(answer[main_column(answer)])}
            | {new: example.columns.get(name) for name, new in names.items()}
            for index, (example, answer) in enumerate(answered)
        )
        write_table(path, ["index", "prediction", *names.values()], rows)

    def test_cell(self, prediction: Any) -> Any:
        return prediction


def main_column(columns: Iterable[str]) -> str:
    return next(name for name in columns if name.startswith("predicted_"))


def rounded(number: Any, digits: int = 6) -> float:
    """Single precision has no more."""
    return float(f"{number:.{digits}g}")
