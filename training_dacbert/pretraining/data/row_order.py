"""The order of the rows in an epoch: shuffled, but so that a large corpus is read from disk in long stretches."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

BLOCK_ROWS = 2**20  # about the most that is shuffled together, so that memory does not grow with the corpus
STRETCH_ROWS = 2048  # 1.6 MB with chunks


class RowOrder:
    """Stretches of consecutive rows are dealt out to blocks, which so each span the corpus and are shuffled alone."""

    def __init__(self, num_rows: int, stretch: int) -> None:
        self.num_rows, self.stretch, self.blocks = num_rows, stretch, math.ceil(num_rows / BLOCK_ROWS)
        rounds, rest = divmod(num_rows, self.blocks * stretch)
        self.sizes = rounds * stretch + np.clip(rest - stretch * np.arange(self.blocks), 0, stretch)
        self.ends = self.sizes.cumsum()

    def row_at(self, place: int, *seeds: int) -> tuple[int, int]:
        """The block and the row at this place of an epoch."""
        block = int(self.ends.searchsorted(place, side="right"))
        order = _permutation(int(self.sizes[block]), *((*seeds, block) if self.blocks > 1 else seeds))
        turn, within = divmod(int(order[place - self.ends[block] + self.sizes[block]]), self.stretch)
        return block, (turn * self.blocks + block) * self.stretch + within

    def stretches(self, block: int) -> Iterator[slice]:
        for start in range(block * self.stretch, self.num_rows, self.blocks * self.stretch):
            yield slice(start, start + self.stretch)


@lru_cache(maxsize=2)
def _permutation(size: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng([0, *seeds]).permutation(np.arange(size, dtype=np.uint32))
