"""The chunk rule: the four agreement types, and the way from a dependency tree to `chunk_lengths`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

# The paper's Table 1, in spaCy's English labels. The order is that of the last axis of `chunk_lengths`.
LABELS = {
    "SV": ("nsubj", "nsubjpass", "csubj", "csubjpass"),
    "DOBJ": ("dobj",),
    "POBJ": ("pobj",),
    "COMP": ("acomp", "xcomp", "ccomp", "pcomp", "attr"),
}
AGREEMENT_TYPES = tuple(LABELS)
MAX_CHUNK_LENGTHS = (19, 21, 10, 23)  # in tokens; the paper's Table 2

_TYPE_OF_LABEL = {label: column for column, labels in enumerate(LABELS.values()) for label in labels}
_SV, _DOBJ, _POBJ, _COMP = range(len(LABELS))
_POSSESSIVE = re.compile("['\u2019]s?", re.IGNORECASE)


def find_chunks(words: Iterable[Any]) -> Iterator[tuple[int, int, int]]:
    """Yield `(type, start, end)`, in characters, for each chunk among parsed spaCy tokens.

    A chunk holds a dependent, its head, the dependent's subtree to its left, and all that lies between them.
    """
    for word in words:
        if (column := _TYPE_OF_LABEL.get(word.dep_)) is not None:
            yield _chunk(column, word, word.head, word.left_edge)


def find_ud_chunks(words: Iterable[Any], has_postpositions: bool) -> Iterator[tuple[int, int, int]]:
    """The same chunks from trees that hang copulas or adpositions from the content word, as UD's do.

    Each label is read for what it says, so spaCy's labels and Stanford's, which lie between the two, work as well.
    """
    labels = [(word, base_label(word.dep_)) for word in words]
    copulas = {word.head.i: word for word, label in labels if label == "cop"}
    adpositions = {
        word.head.i: word  # of "out of", the later one
        for word, label in labels
        if label == "case" and (has_postpositions or word.i < word.head.i) and not _POSSESSIVE.fullmatch(word.text)
    }
    for word, label in labels:
        column = _DOBJ if label == "obj" else _TYPE_OF_LABEL.get(label)
        if column == _SV:
            yield _chunk(_SV, word, copulas.get(word.head.i, word.head), word.left_edge)
        elif label in ("xcomp", "ccomp"):
            yield _chunk(_COMP, copulas.get(word.i, word), word.head, word.left_edge)
        elif column is not None:
            yield _chunk(column, word, word.head, word.left_edge)
        if (adposition := adpositions.get(word.i)) is not None:
            yield _chunk(_POBJ, word, adposition, word if adposition.i < word.i else word.left_edge)
        elif word.i in copulas:
            yield _chunk(_COMP, word, copulas[word.i], word)


def base_label(label: str) -> str:
    """Without its subtype, as `nsubj` for `nsubj:pass`."""
    return label.strip().lower().partition(":")[0]


def _chunk(column: int, dependent: Any, head: Any, left_edge: Any) -> tuple[int, int, int]:
    last = dependent if dependent.i > head.i else head
    return column, min(head.idx, left_edge.idx), last.idx + len(last)


def align_chunks(spans: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Turn character spans `(chunks, 3)` into uncut lengths `(tokens, 4)`, given the tokens' offsets `(tokens, 2)`.

    A token belongs to a chunk if they share a character. Of two chunks of one type that start together, the longer
    stays.
    """
    columns, starts, ends = spans.T
    first = np.asarray(np.searchsorted(offsets[:, 1], starts, side="right"))
    length = np.searchsorted(offsets[:, 0], ends, side="left") - first
    has_tokens = length > 0  # the normaliser may have removed every character
    lengths = np.zeros((len(offsets), len(AGREEMENT_TYPES)), dtype=np.int64)
    np.maximum.at(lengths, (first[has_tokens], columns[has_tokens]), length[has_tokens])
    return lengths


def cut_chunks(lengths: np.ndarray, is_token: np.ndarray | None = None) -> np.ndarray:
    """Cut lengths `(..., tokens, 4)` at each type's limit, at the row's end, and where `is_token` marks padding."""
    width = lengths.shape[-2]
    position = np.arange(width)
    stop = np.full(width, width) if is_token is None else np.where(is_token, width, position)
    next_stop = np.flip(np.minimum.accumulate(np.flip(stop, -1), axis=-1), -1)
    return np.minimum(np.minimum(lengths, MAX_CHUNK_LENGTHS), np.expand_dims(next_stop - position, -1))


def covered_tokens(lengths: np.ndarray) -> np.ndarray:
    """For lengths `(..., tokens, 4)`, whether each token lies in a chunk of each type."""
    position = np.arange(lengths.shape[-2])[:, None]
    return np.maximum.accumulate(position + lengths, axis=-2) > position
