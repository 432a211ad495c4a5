"""A tag for each word, and the entities that IOB tags mark."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from transformers import AutoModelForTokenClassification

from base_dacbert.errors import InputError, counted
from modeling_dacbert.losses_dacbert import IGNORE_INDEX
from preprocessing.delimited import fold
from preprocessing.tables import BrokenRows, Row
from preprocessing.word_columns import (
    ENTITY_TAG,
    OUTSIDE,
    TAG_NAMES,
    WORD_NAMES,
    Block,
    ColumnFile,
    Evidence,
    are_mostly_iob,
    evidence_of_words,
    open_columns,
)
from preprocessing.words import split_words

from .labels import (
    MAX_CLASSES,
    as_span,
    first_labelled_rows,
    label_text,
    labelled_rows,
    unpacked,
    warn_of_case,
    warn_of_unknown,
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
    Outcome,
    Outputs,
    Sign,
    Split,
    Task,
    TaskArguments,
)
from .words import Output, Window, WordKind, word_text

logger = logging.getLogger(__name__)

ENTITY_F1 = "entity_f1"
MAX_LONE_WORDS, MAX_SHOWN = 20, 20
CONTEXT = 10  # words on each side of one in a list of errors
SPAN_NAMES = ("label", "labels", "entities", "spans", "ner")
_AS_IOB = str.maketrans("SUELM", "BBIII")
_NEVER_BLANK = ("upos", "xpos", "deprel")  # in CoNLL-U, where `_` says that a column is not filled in

# Only with WordPiece can the pipeline tell where a word ends. With others, "first" joins a name and its full stop.
_USAGE = """\
from transformers import pipeline

checkpoint = {{ checkpoint }}
predict = pipeline("token-classification", model=checkpoint{{ at_revision }}{{ trust }})
{% if tuning and tuning.metric == "entity_f1" %}
text = {{ example }}
print(predict(text, aggregation_strategy="{{ "first" if is_wordpiece else "simple" }}", \
stride={{ tuning.flags.max_seq_length // 4 }}))
{% else %}
print(predict({{ example }}))
{% endif %}
"""


class Tagged(NamedTuple):
    where: str
    word: str
    tag: str


class Tags(WordKind):
    """A row's text is its words, and its label their tags."""

    DESCRIPTION = "tagged words"
    HEAD = Head(
        "token classification",
        "ForTokenClassification",
        AutoModelForTokenClassification,
        {"logits": ("batch", "tokens")},
    )
    CARD = CardText(
        "a model that labels tokens",
        "AutoModelForTokenClassification",
        "token-classification",
        "token-classification",
        _USAGE,
    )
    CONLL_SUFFIX = ".conll"
    NOTHING = OUTSIDE

    @classmethod
    def sign(cls, args: TaskArguments) -> Sign | None:
        if len(args.text_column_names) > 1:
            return None
        if columns := _columns_of_lists(args.files[0], args):
            return Sign(f"its columns {' and '.join(columns)} give each row's words and what marks them")
        evidence = evidence_of_words(args.files[0], args, next(iter(args.text_column_names), None))
        return Sign("it has a word on each line", evidence < Evidence.SURE) if evidence >= Evidence.LIKELY else None

    @classmethod
    def read(cls, args: TaskArguments) -> Task:
        args.refuse(["do_regression", "multi_label", "label_separator"], "has no effect on tags")
        if len(args.text_column_names) > 1 or args.metric_name not in (None, "accuracy", "f1"):
            raise InputError("tags take one column in --text_column_names, and accuracy or f1 as --metric_name")
        path, broken = args.files[0], BrokenRows(args.skip_broken, "sentence")
        words = list(chain.from_iterable(sentences := _read(path, args, broken)))
        if not args.text_column_names and are_mostly_iob(word.word for word in words):
            raise InputError(f"{path} has tags where words are due. Give --text_column_names and --label_column_name")
        has_entities = args.metric_name == "f1" if args.metric_name else are_mostly_iob(word.tag for word in words)
        if has_entities and any(word.tag[0] in "SUELM" for word in words):
            logger.info(f"{path}: S- and U- are read as B-, and M-, E- and L- as I-.")
        train = _split(path, list(broken.without(_with_iob, sentences)) if has_entities else sentences, broken)
        kind = cls(_tag_names(train, has_entities), ENTITY_F1 if has_entities else "accuracy")

        def read_labelled(path: Path) -> Split:
            sentences = _read(path, args, broken := BrokenRows(args.skip_broken, "sentence"))
            sentences = list(broken.without(_with_iob, sentences)) if has_entities else sentences
            warn_of_unknown(((word.where, word.tag) for word in chain.from_iterable(sentences)), set(kind.labels))
            return _split(path, sentences, broken)

        train, dev = args.with_dev(train, read_labelled, set)
        scored = "entity F1" if has_entities else "accuracy"
        if not args.metric_name:
            scored += f", since {'most' if has_entities else 'few'} tags mark entities (--metric_name overrides this)"
        shown = ", ".join(kind.labels[:MAX_SHOWN]) + (", ..." if len(kind.labels) > MAX_SHOWN else "")
        sizes = f"{len(train):,} training and {counted(len(dev), 'dev sentence')}"
        logger.info(f"Read {sizes}, to score by {scored}. Tags: {shown}")
        return Task(kind, train, {OWN_TASK: dev}, read_labelled=read_labelled)

    @cached_property
    def marks_entities(self) -> bool:
        are_iob = all(re.fullmatch("O|[BIESLUM](-.+)?", label) for label in self.labels)
        return are_iob and any(label[0] in "BI" for label in self.labels)

    def lay_out(self, window: Window, text: Any, labels: Sequence[str]) -> tuple[list[Output], Inputs]:
        """A word's first piece answers for it. The others are taught too, since a pipeline reads them all."""
        outputs = [Output(window.pieces[word][0], word) for word in window.own]
        if not labels:
            return outputs, {}
        numbers = [IGNORE_INDEX] * len(window.inputs["input_ids"])
        for first, word in outputs:
            later = _continuation(labels[word]) if self.metric == ENTITY_F1 else labels[word]
            for place in window.pieces[word]:
                numbers[place] = self.number_of(labels[word] if place == first else later)
        return outputs, {"labels": numbers}

    def decode(self, texts: Sequence[Any], rows: Sequence[Inputs], outputs: Outputs) -> list[Guess]:
        """A word that the tokenizer drops has no probability."""
        unread = OUTSIDE if self.marks_entities else "_"
        guesses = [Guess([unread] * len(words), [None] * len(words)) for words in texts]
        for sentence, word, tag, probability in self.choices(rows, outputs):
            guesses[sentence].label[word], guesses[sentence].probability[word] = tag, probability
        return guesses

    def score(self, dev: Split, guessed: Sequence[Any]) -> float:
        from seqeval.metrics import f1_score  # it takes seconds, and pretraining imports this module for its cards

        if self.metric == ENTITY_F1:
            return float(f1_score(list(map(list, dev.labels)), list(guessed), zero_division=0))
        return float(np.mean([gold == tag for gold, tag in zip(chain(*dev.labels), chain(*guessed), strict=True)]))

    def majority(self, train: Split, dev: Split) -> list[Any]:
        commonest = mode(chain.from_iterable(train.labels))
        return [[commonest] * len(words) for words in dev.texts]

    def outcomes(self, dev: Split, guess: Guesser) -> Iterator[Outcome]:
        """One for each word, or for each span that is an entity in the file or for the model. It is in brackets."""
        from seqeval.metrics.sequence_labeling import get_entities

        def spans(tags: Sequence[str]) -> dict[tuple[int, int], str]:
            if self.metric != ENTITY_F1:
                return {(place, place + 1): tag for place, tag in enumerate(tags)}
            return {(first, last + 1): name for name, first, last in get_entities(list(tags))}

        for words, tags, (guessed, probabilities) in zip(dev.texts, dev.labels, guess(dev.texts), strict=True):
            true, found = spans(tags), spans(guessed)
            for start, end in sorted(true | found):
                parts = words[max(0, start - CONTEXT) : start], words[start:end], words[end : end + CONTEXT]
                text = "{} [{}] {}".format(*map(" ".join, parts)).strip()
                names = (of.get((start, end), NO_CLASS) for of in (true, found))
                yield Outcome(text, next(names), next(names), min(one or 0 for one in probabilities[start:end]))

    def is_constant(self, guessed: Sequence[Any]) -> bool:
        return len(set(chain.from_iterable(guessed))) == 1

    def text_of(self, example: Example) -> tuple[str, ...]:
        return self.words_of(example)

    @property
    def columns(self) -> list[str]:
        return ["words", "predicted_tags", "probabilities", *(["entities"] if self.marks_entities else [])]

    def answer(self, example: Example, text: Any, guess: Guess) -> Answer:
        answer = {"words": list(text), "predicted_tags": guess.label, "probabilities": guess.probability}
        return answer | ({"entities": _entities(example.texts[0], text, guess)} if self.marks_entities else {})

    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        """The tag follows the input's own columns, as the CoNLL script wants it."""
        block = example.block
        own = [cells for _, cells in block.lines] if block else [[word_text(word)] for word in answer["words"]]
        lines = [[*cells, tag] for cells, tag in zip(own, answer["predicted_tags"], strict=True)]
        return [*([comment] for comment in (block.comments if block else ())), *lines]

    def write_test(self, path: Path, answered: Iterable[tuple[Example, Answer]], kept: Sequence[str] = ()) -> None:
        """A word and its tag on each line, which is a file to train on."""
        super().write_test(path, ((replace(example, block=None), answer) for example, answer in answered))


def _columns_of_lists(path: Path, args: TaskArguments) -> tuple[str, str] | None:
    """Those of a list of words and of their tags, or those of a text and of the spans that are marked in it."""
    word_names = fold(args.text_column_names or WORD_NAMES)
    tag_names = fold([args.label_column_name] if args.label_column_name else [*TAG_NAMES, *SPAN_NAMES])
    rows = first_labelled_rows(path, [*word_names, *tag_names], args)
    cells = [(name.strip().casefold(), unpacked(cell)) for row in rows for name, cell in row.cells.items()]
    present = {name for name, _ in cells}
    lists = {name for name, cell in cells if isinstance(cell, list)}
    spans = {name for name, cell in cells if _has_spans(cell)}
    text = next((name for name in fold(args.text_column_names or ["text", "data"]) if name in present - lists), None)
    words = next((name for name in word_names if name in lists), None)
    tags = next((name for name in tag_names if name in lists - spans), None)
    marks = next((name for name in tag_names if name in spans), None)
    if text and marks and not (words and tags):
        return text, marks
    if words and (tags or args.task_kind or (args.label_column_name or "label").casefold() not in present):
        return words, tags or tag_names[0]
    return None


def _has_spans(cell: Any) -> bool:
    return isinstance(cell, list) and any(map(as_span, cell))


def _read(path: Path, args: TaskArguments, broken: BrokenRows) -> list[list[Tagged]]:
    def tidied(sentence: list[Tagged]) -> list[Tagged]:
        for where, word, tag in sentence:
            if not word:
                raise InputError(f"{where}: the word is empty")
            if not label_text(tag):
                raise InputError(f"{where}: {word!r:.60} has no tag")
        return [Tagged(where, word_text(word), label_text(tag)) for where, word, tag in sentence]

    if columns := _columns_of_lists(path, args):
        sentences = broken.without(lambda row: _from_row(row, columns), labelled_rows(path, columns[:1], args, broken))
    else:
        word_column = next(iter(args.text_column_names), None)
        sentences = _from_columns(open_columns(path, args, word_column), word_column, args.label_column_name, broken)
    return list(broken.without(tidied, sentences))


def _from_row(row: Row, columns: Sequence[str]) -> list[Tagged]:
    """Label Studio leaves out the column of a text in which nothing is marked."""
    (words,) = row.values(columns[:1])
    tags = unpacked(row.values(columns[1:])[0]) if columns[1] in fold(row.cells) else None
    if tags is None and (others := [name for name in SPAN_NAMES if _has_spans(row.cells.get(name))]):
        raise InputError(f"{row.where} has {others[0]}, where other rows have {columns[1]}. Name them alike")
    if isinstance(words, str) and not (isinstance(unpacked(words), list) and tags):
        return _from_spans(row.where, words, tags or [])
    if tags is None:
        raise InputError(f"{row.where} has no {columns[1]}. --label_column_name names the column of tags")
    for values in (words := unpacked(words), tags):
        if not (isinstance(values, list) and values) or any(isinstance(value, list | dict) for value in values):
            raise InputError(f"{row.where}: the words, and their tags, must be a list of strings, not {values!s:.40}")
    if len(tags) != len(words):
        raise InputError(f"{row.where}: {counted(len(words), 'word')}, but {counted(len(tags), 'tag')}")
    return [
        Tagged(f"{row.where}, word {number}", "" if word is None else str(word), label_text(tag))
        for number, (word, tag) in enumerate(zip(words, tags, strict=True), start=1)
    ]


def _from_spans(where: str, text: str, marked: Any) -> list[Tagged]:
    """The text is split into words as `predict` will split it, and also wherever a span starts or ends."""
    found = list(map(as_span, marked)) if isinstance(marked, list) else [None]
    spans = sorted(set(filter(None, found)))
    if None in found or not all(0 <= start < end <= len(text) and text[start:end].strip() for start, end, *_ in spans):
        raise InputError(f"{where}: each span needs a start and an end within the text, and a label: {marked!s:.60}")
    for start, end, _, own in spans:
        if own and own.replace("\\n", " ").split() != text[start:end].replace("\\n", " ").split():
            raise InputError(f"{where}: the span {own!r:.60} has the offsets of {text[start:end]!r:.60}")
    for span, after in pairwise(spans):
        if after.start < span.end:
            raise InputError(f"{where}: the spans at {span.start} and {after.start} overlap, and a word has one tag")
    sentence, borders = [], [0, *(border for span in spans for border in span[:2]), len(text)]
    for number, (start, end) in enumerate(pairwise(borders)):  # every second stretch is a span
        for place, (first, last) in enumerate(split_words(text[start:end])):
            tag = f"{'I' if place else 'B'}-{spans[number // 2].label}" if number % 2 else OUTSIDE
            sentence.append(Tagged(where, text[start + first : start + last], tag))
    if not sentence:
        raise InputError(f"{where}: the text is empty")
    return sentence


def _from_columns(file: ColumnFile, words: str | None, tags: str | None, broken: BrokenRows) -> Iterator[list[Tagged]]:
    path, word_at, of_entities = file.path, file.word_column(words), file.iob_columns()
    is_ner_beside_upos = tags is None and "upos" in file.names and not file.is_conllu and len(of_entities) == 1
    tag_at = of_entities[0] if is_ner_beside_upos else file.column(tags, TAG_NAMES, file.width - 1)
    tag_name = file.names[tag_at] if tag_at < len(file.names) else ""
    if tag_at == word_at:
        raise InputError(f"{path} has no column of tags. Put a tab or a space between each word and its tag")
    if len(file.sample) > MAX_LONE_WORDS and all(len(block.lines) == 1 for block in file.sample):
        raise InputError(f"{path} has a blank line after each word, so that each is a sentence. Check its line endings")
    # Some files have a second layer of entities, or an annotator's name, after the tags.
    if tags is None and not file.names and (others := [at + 1 for at in of_entities if word_at < at != tag_at]):
        if tag_at not in of_entities:
            raise InputError(
                f"{path} has IOB tags in column {others[0]}, but not in its last. Choose with --label_column_name"
            )
        logger.warning(f"{path} has IOB tags in column {others[0]} too. --label_column_name would choose those.")
    if file.header_line > 1:
        logger.warning(f"{path}: line {file.header_line} is taken for the header. --header_line overrides this.")
    if file.width > 2:
        logger.info(f"{path}: the words are in column {word_at + 1}, and the tags in {tag_name or tag_at + 1}.")
    width = max(len(file.names) if file.is_conllu else file.width, word_at + 1, tag_at + 1)

    def tagged(block: Block) -> list[Tagged]:
        for where, cells in block.checked_lines(width):
            if tag_name in _NEVER_BLANK and cells[tag_at] == "_":
                raise InputError(f"{where}: {cells[word_at]!r:.60} has no {tag_name}. See --label_column_name")
        return [Tagged(where, cells[word_at], cells[tag_at]) for where, cells in block.lines]

    return broken.without(tagged, file.blocks())


def _split(path: Path, sentences: list[list[Tagged]], broken: BrokenRows) -> Split:
    broken.finish(path, len(sentences))
    if not sentences:
        raise InputError(f"{path} holds no sentence")
    texts = [tuple(word.word for word in sentence) for sentence in sentences]
    return Split(str(path), texts, [tuple(word.tag for word in sentence) for sentence in sentences])


def _tag_names(train: Split, has_entities: bool) -> tuple[str, ...]:
    tags = set(chain.from_iterable(train.labels))
    if not 1 < len(tags) <= MAX_CLASSES:
        raise InputError(f"{train.source} has {counted(len(tags), 'different tag')}. Check --label_column_name")
    if all(tag.isdecimal() for tag in tags):
        logger.warning(f"The tags of {train.source} are numbers. For entity F1, write their names, such as B-PER.")
    warn_of_case(train.source, sorted(tags))
    if has_entities:
        tags |= {OUTSIDE, *map(_continuation, tags)}
    return tuple(sorted(tags, key=lambda tag: (tag != OUTSIDE, tag)))


def _continuation(tag: str) -> str:
    """The IOB tag of what goes on from a piece with this one."""
    return re.sub("^B", "I", tag)


def _with_iob(sentence: list[Tagged]) -> list[Tagged]:
    for where, _, tag in sentence:
        if tag != OUTSIDE and not ENTITY_TAG.fullmatch(tag):
            raise InputError(
                f"{where}: the tag {tag!r:.60} is not O, B-TYPE or I-TYPE. "
                "Mend it, or give --metric_name accuracy if the tags mark no entities"
            )
    return [
        word._replace(tag=tag) for word, tag in zip(sentence, _as_iob([word.tag for word in sentence]), strict=True)
    ]


def _as_iob(tags: Sequence[str]) -> list[str]:
    """IOBES, BILOU and IOE mark the same entities, but transformers' pipeline knows only B and I."""
    return [
        ("B" if before[0] in "SUEL" and tag != OUTSIDE else tag[0].translate(_AS_IOB)) + tag[1:]
        for before, tag in pairwise([OUTSIDE, *tags])
    ]


def _entities(text: str, words: Sequence[str], guess: Guess) -> list[dict[str, Any]]:
    """`start` and `end` count characters, as a pipeline's do. An entity is as probable as its least probable tag."""
    from seqeval.metrics.sequence_labeling import get_entities

    entities, starts = [], _starts(text, words)
    for kind, first, last in get_entities(_as_iob(guess.label)):
        start, end = (starts[first], starts[last] + len(words[last])) if starts else (None, None)
        written = text[start:end] if starts else " ".join(words[first : last + 1])
        place = {"start": start, "end": end, "first_word": first, "last_word": last}
        entities.append(
            {"text": written, "type": kind, "probability": min(guess.probability[first : last + 1]), **place}
        )
    return entities


def _starts(text: str, words: Sequence[str]) -> list[int] | None:
    """Where each word is in the text, unless they do not spell it, as `de el` does not spell `del`."""
    starts, end = [], 0
    for word in words:
        if (start := text.find(word, end)) < 0 or text[end:start].strip():
            return None
        starts.append(start)
        end = start + len(word)
    return starts
