"""Chunks that carry no syntax, to show how much of DACBERT's gain needs any. They are made on the host."""

import numpy as np

from .chunk_rules_dacbert import AGREEMENT_TYPES, cut_chunks

WINDOW = 4  # tokens; about a real chunk's mean length
MAX_DRAWS = 100  # a chunk that has found no free start by then is dropped


def windows(is_token: np.ndarray) -> np.ndarray:
    """Each token after the first is in one window, and the types take turns: about as many chunk tokens as in prose."""
    place = is_token.cumsum(axis=1) - 2
    starts = place[..., None] % (WINDOW * len(AGREEMENT_TYPES)) == WINDOW * np.arange(len(AGREEMENT_TYPES))
    return np.where(starts & (is_token & (place >= 0))[..., None], WINDOW, 0)


def at_random_places(lengths: np.ndarray, input_ids: np.ndarray, is_token: np.ndarray) -> np.ndarray:
    """Move each chunk to where it fits, after its row's first token. The draw depends on the row's ids alone."""
    lengths = cut_chunks(lengths, is_token)
    first, count = is_token.argmax(axis=1), is_token.sum(axis=1)
    place = is_token.cumsum(axis=1)
    seeds = _mix(_mix(input_ids) + place.astype(np.uint64)).sum(axis=1, where=is_token)
    row, start, column = lengths.nonzero()
    size, keys = lengths[row, start, column], _mix(seeds[row] + (place[row, start] * 4 + column).astype(np.uint64))
    moved = np.zeros_like(lengths)
    for _ in range(MAX_DRAWS):  # two chunks of a type cannot start together, so the later one draws again
        keys = _mix(keys)
        room = np.maximum(1, count[row] - size).astype(np.uint64)
        start = np.where(size < count[row], first[row] + 1, first[row]) + (keys % room).astype(np.int64)
        _, winners = np.unique(np.ravel_multi_index((row, start, column), lengths.shape), return_index=True)
        winners = winners[moved[row[winners], start[winners], column[winners]] == 0]
        moved[row[winners], start[winners], column[winners]] = size[winners]
        row, column, size, keys = (np.delete(values, winners) for values in (row, column, size, keys))
        if not len(row):
            break
    return moved


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
