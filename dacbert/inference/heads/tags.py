"""A tag for each word, and the entities that IOB tags mark."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from seqeval.metrics.sequence_labeling import get_entities
from transformers import AutoModelForTokenClassification

from base_dacbert.checkpoints.finetuning_records import FinetuningRecord
from dacbert.inference.examples import Example, Needs
from dacbert.inference.runner import Advance
from preprocessing.tasks.roles import NO_ROLE
from preprocessing.tasks.tags import OUTSIDE
from preprocessing.tasks.task import word_text

from .head import Answer
from .words import WordHead

_IOB = re.compile(r"O|[BIES](-.+)?")


class TagHead(WordHead):
    ARCHITECTURE = "ForTokenClassification"
    MODEL = AutoModelForTokenClassification
    CONLL_SUFFIXES = (".conll",)

    @classmethod
    def needs(cls, record: FinetuningRecord | None) -> Needs:
        return Needs(has_words=True, trained_on=record.text_column_names if record else ())

    @cached_property
    def marks_entities(self) -> bool:
        return all(map(_IOB.fullmatch, self.labels))

    @property
    def columns(self) -> list[str]:
        return ["words", "predicted_tags", "probabilities", *(["entities"] if self.marks_entities else [])]

    def answer(self, examples: list[Example], advance: Advance) -> list[Answer]:
        """A word's first piece gives its tag. A word that the tokenizer drops has no probability."""
        sentences = list(map(self.words_of, examples))
        unread = (OUTSIDE if self.marks_entities else NO_ROLE, None)
        found: list[list[tuple[str, float | None]]] = [[unread] * len(words) for words in sentences]
        windows = [window for window in self.windows(sentences) if window.own]
        for window, choices in zip(windows, self.choose([window.inputs for window in windows], advance), strict=True):
            for word in window.own:
                found[window.sentence][word] = self.label_and_probability(choices[window.pieces[word][0]])
        answers: list[Answer] = []
        for example, words, tagged in zip(examples, sentences, found, strict=True):
            tags, probabilities = [tag for tag, _ in tagged], [probability for _, probability in tagged]
            answers.append({"words": words, "predicted_tags": tags, "probabilities": probabilities})
            if self.marks_entities:
                answers[-1]["entities"] = _entities(example.texts[0], words, tags, probabilities)
        return answers

    def as_lines(self, example: Example, answer: Answer) -> Iterable[Sequence[str]]:
        """The tag follows the input's own columns, as the CoNLL script wants it."""
        block = example.block
        own = [cells for _, cells in block.lines] if block else [[word_text(word)] for word in answer["words"]]
        lines = [[*cells, tag] for cells, tag in zip(own, answer["predicted_tags"], strict=True)]
        return [*([comment] for comment in (block.comments if block else ())), *lines]


def _entities(text: str, words: list[str], tags: list[str], probabilities: list[Any]) -> list[dict[str, Any]]:
    """`start` and `end` count characters, as a pipeline's do. An entity is as probable as its least probable tag."""
    entities, starts = [], _starts(text, words)
    for kind, first, last in get_entities(tags):
        start, end = (starts[first], starts[last] + len(words[last])) if starts else (None, None)
        written = text[start:end] if starts else " ".join(words[first : last + 1])
        place = {"start": start, "end": end, "first_word": first, "last_word": last}
        entities.append({"text": written, "type": kind, "probability": min(probabilities[first : last + 1]), **place})
    return entities


def _starts(text: str, words: list[str]) -> list[int] | None:
    """Where each word is in the text, unless they do not spell it, as `de el` does not spell `del`."""
    starts, end = [], 0
    for word in words:
        if (start := text.find(word, end)) < 0 or text[end:start].strip():
            return None
        starts.append(start)
        end = start + len(word)
    return starts
