"""Parsed sentences with a vector for each word, which is all that a probe reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from preprocessing.treebanks.conllu import Sentence

WORDS_PER_BATCH = 512


@dataclass(frozen=True)
class Words:
    """A word's *row* is its place in `vectors`, which is `(words, hidden)` with the sentences' words end to end."""

    sentences: Sequence[Sentence]
    vectors: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Words"]) -> "Words":
        sentences = [sentence for part in parts for sentence in part.sentences]
        return cls(sentences, np.concatenate([part.vectors for part in parts]))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(sentence.words) for sentence in self.sentences], dtype=np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def heads(self) -> np.ndarray:
        """The row of each word's annotated head. A root has its own row."""
        numbers = [word.head or own for s in self.sentences for own, word in enumerate(s.words, start=1)]
        return self.starts.repeat(self.lengths) + numbers - 1

    def select(self, places: Sequence[int] | np.ndarray) -> "Words":
        """The sentences at those places, in their present order."""
        is_kept = np.isin(np.arange(len(self.sentences)), places)
        return Words(list(compress(self.sentences, is_kept)), self.vectors[is_kept.repeat(self.lengths)])

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sentences of like length: their rows as `(sentences, longest)`, and which of those are not padding."""
        order = np.argsort(-self.lengths, kind="stable")
        while len(order):
            columns = np.arange(self.lengths[order[0]])
            places, order = np.split(order, [max(1, WORDS_PER_BATCH // len(columns))])
            is_word = columns < self.lengths[places, None]
            yield self.starts[places, None] + np.where(is_word, columns, 0), is_word


def evenly(count: int, most: int) -> np.ndarray:
    """At most that many of `count` places, spread over them all, since a treebank is often ordered by genre."""
    kept = min(count, most)
    return np.arange(kept) * count // max(1, kept)
