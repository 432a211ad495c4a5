"""Trees as targets: for the first token of each word, the way to its head's first token, its relation and its class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from tokenizers import Encoding

from preprocessing.corpus.shards import Shard
from preprocessing.corpus.trees import Trees

from .parse_cache import ParseCache

# A token's three numbers. Relations and classes are counted from 1, so a token that is no target has only zeros.
TO_HEAD, RELATION, WORD_CLASS = TREE_FIELDS = range(3)


@dataclass(frozen=True)
class TreeTargets:
    parses: ParseCache
    relations: list[str]
    classes: list[str]

    @classmethod
    def of(cls, parses: ParseCache, shards: Sequence[Shard]) -> "TreeTargets":
        """With the labels that these shards use, whatever they are."""
        labels: dict[str, set[str]] = {"relations": set(), "classes": set()}
        for table in map(parses.table, shards):
            for column, names in labels.items():
                names.update(pc.unique(pc.list_flatten(table[column])).to_pylist())
        return cls(parses, sorted(labels["relations"]), sorted(labels["classes"]))

    def stream(self, documents: Iterable[tuple[Encoding, Trees]]) -> np.ndarray:
        """`(tokens, 3)` for documents laid end to end, each followed by a separator."""
        separator = np.zeros((1, len(TREE_FIELDS)), dtype=np.int64)
        parts = [separator[:0]]
        for encoding, trees in documents:
            parts += [self.align(trees, np.array(encoding.offsets).reshape(-1, 2)), separator]
        return np.concatenate(parts)

    def align(self, trees: Trees, offsets: np.ndarray) -> np.ndarray:
        """Of words that share a token, it stands for the first whose head lies outside it."""
        token = _first_tokens(trees.places[:, 1], trees.places[:, 2], offsets)
        to_head = trees.places[:, 0]
        head_token = token[np.arange(len(token)) + to_head]
        words = np.flatnonzero((token >= 0) & (head_token >= 0) & ((head_token != token) | (to_head == 0)))
        words = words[np.unique(token[words], return_index=True)[1]]
        numbers = (_numbered(trees.relations, self.relations), _numbered(trees.classes, self.classes))
        targets = np.zeros((len(offsets), len(TREE_FIELDS)), dtype=np.int64)
        targets[token[words]] = np.stack([head_token - token, *numbers], axis=1)[words]
        return targets


def within_rows(targets: np.ndarray) -> np.ndarray:
    """Rows `(rows, tokens, 3)`, without the words whose head lies in another row."""
    length, to_head = targets.shape[1], targets[..., TO_HEAD]
    head = np.arange(length) + to_head
    is_kept = (head > 0) & (head < length) & (abs(to_head) <= np.iinfo(np.int16).max)  # place 0 is the row's [CLS]
    return (targets * is_kept[..., None]).astype(np.int16)


def _first_tokens(starts: np.ndarray, ends: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each word, or -1 if the normaliser left nothing of it."""
    token_starts = np.append(offsets[:, 0], [np.iinfo(np.int64).max] * 2)
    token = np.searchsorted(offsets[:, 1], starts, side="right")
    # In "do" + "n't", cut as don ' t, the second word takes the first token that is its own.
    is_taken = np.diff(token, prepend=-1) == 0
    token += is_taken & (token_starts[token] < starts) & (token_starts[token + 1] < ends)
    return np.where((token_starts[token] < ends) & (starts < ends), token, -1)


def _numbered(labels: Sequence[str], known: Sequence[str]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(known, start=1)}
    return np.array([numbers[label] for label in labels], dtype=np.int64)
