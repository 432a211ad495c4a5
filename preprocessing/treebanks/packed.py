"""Sentences that stay compressed in memory. As objects, those of a large treebank take gigabytes."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import overload

from .conllu import Sentence, Word

PACK_SIZE = 256


class PackedSentences(Sequence[Sentence]):
    """Quick to read in order. A jump to a far sentence unpacks all that are packed with it."""

    def __init__(self) -> None:
        self._packs: list[bytes] = []
        self._loose: list[Sentence] = []  # the last ones, which do not yet fill a pack
        self._open: dict[int, list[Sentence]] = {}

    def append(self, sentence: Sentence) -> None:
        """Without its lines as saved, which are most of its size."""
        self._loose.append(replace(sentence, block=""))
        if len(self._loose) == PACK_SIZE:
            self._packs.append(_packed(self._loose))
            self._loose = []

    def __len__(self) -> int:
        return len(self._packs) * PACK_SIZE + len(self._loose)

    def __iter__(self) -> Iterator[Sentence]:
        for number in range(len(self._packs) + 1):
            yield from self._pack(number)

    @overload
    def __getitem__(self, index: int) -> Sentence: ...

    @overload
    def __getitem__(self, index: slice) -> list[Sentence]: ...

    def __getitem__(self, index: int | slice) -> Sentence | list[Sentence]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        number, place = divmod(range(len(self))[index], PACK_SIZE)
        return self._pack(number)[place]

    def _pack(self, number: int) -> list[Sentence]:
        if number == len(self._packs):
            return self._loose
        if number not in self._open:
            self._open = {number: _unpacked(self._packs[number])}
        return self._open[number]


def _packed(sentences: list[Sentence]) -> bytes:
    """Words go as plain tuples, which are several times quicker to pickle and to load."""
    rows = [vars(sentence) | {"words": list(map(tuple, sentence.words))} for sentence in sentences]
    return zlib.compress(pickle.dumps(rows), level=1)


def _unpacked(pack: bytes) -> list[Sentence]:
    rows = pickle.loads(zlib.decompress(pack))
    return [Sentence(**row | {"words": tuple(map(Word._make, row["words"]))}) for row in rows]
